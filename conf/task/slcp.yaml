_target_: lf2i_lightning.tasks.slcp.SLCP
interest: null
observation: null
