# A particle's identity, energy and zenith angle, from its air shower.
_target_: lf2i_lightning.tasks.cosmic_ray.CosmicRay
interest: null
observation: null
