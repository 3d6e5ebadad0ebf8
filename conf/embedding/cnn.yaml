# @package estimator.embedding
# A residual CNN over x of one, two or three axes. An experiment may preset some options under the
# top-level key `cnn`, which does no harm when another estimator is chosen.
_target_: lf2i_lightning.networks.convolution.ResidualCNN
_partial_: true
# The sizes of the grid at the start of each row; the rest are features. null: x's own shape.
grid: ${oc.select:cnn.grid,null}
# Grids in each row, such as an image's colours.
planes: null
# The cells that the first layer reads at once. null: as few as leave 512 positions.
patch: ${oc.select:cnn.patch,null}
channels: ${oc.select:cnn.channels,null}
growth: null
blocks: ${oc.select:cnn.blocks,null}
outputs: null
