# @package estimator.embedding
# For spectra and other smooth rows: their leading principal components.
_target_: lf2i_lightning.networks.embeddings.PrincipalComponents
_partial_: true
components: null
