_target_: torch.optim.lr_scheduler.CosineAnnealingLR
_partial_: true
