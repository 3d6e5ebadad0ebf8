# AdamW in the eigenbasis of each layer's gradients: dearer steps, and a more precise fit.
_target_: lf2i_lightning.networks.soap.SOAP
_partial_: true
learning_rate: null
weight_decay: null
batch_size: null
steps: null
