_target_: lf2i_lightning.calibrators.quantile_regression.QuantileRegression
# null: the class's defaults.
steps: null
width: null
