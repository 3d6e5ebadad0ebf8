defaults:
  - adamw
  - _self_

_target_: torch.optim.SGD
learning_rate: 0.01
momentum: 0.9
