# @package estimator.embedding
_target_: lf2i_lightning.networks.embeddings.DenseEmbedding
_partial_: true
features: null
hidden: null
