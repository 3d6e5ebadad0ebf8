_target_: lf2i_lightning.calibrators.quantile_regression.QuantileRegression
steps: 2000
width: 64
