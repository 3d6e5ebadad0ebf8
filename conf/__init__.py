"""The Hydra configs, installed as `lf2i_lightning.conf`."""
