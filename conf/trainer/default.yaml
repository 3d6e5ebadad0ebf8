# Arguments of Lightning's Trainer; add any other with +trainer.name=value.
# auto: a CUDA device if there is one, and otherwise the CPU.
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: 32-true
# null: as many as optimizer.steps takes.
max_epochs: null
# null: about 40 validations, and as many checkpoints, in the whole of training.
check_val_every_n_epoch: null
log_every_n_steps: 50
num_sanity_val_steps: 0
enable_progress_bar: true
enable_model_summary: false
