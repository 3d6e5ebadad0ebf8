# The 110 Gaia XP coefficients with APOGEE labels: xp_apogee_cat.h5, from Zenodo record 10951393.
defaults:
  - gaia_spectra
  - _self_

path: data/xp_apogee_cat.h5
parameters: [TEFF, LOGG, FE_H]
features: [coeffs / phot_g_mean_flux]
id: null

# The catalogue's "good labels"
filter:
  - 0 < GAIAEDR3_PHOT_BP_MEAN_MAG - GAIAEDR3_PHOT_RP_MEAN_MAG < 4
  - 6 < GAIAEDR3_PHOT_G_MEAN_MAG < 17.5
  - STARFLAG == 0
  - ASPCAPFLAG & 12 == 0
  - TEFF / TEFF_ERR > 20
  - LOGG_ERR < 0.4
  - M_H_ERR < 0.2

groups:
  giants: LOGG < 5.9 - 0.4 * TEFF / 1000
  main_sequence: LOGG >= 5.9 - 0.4 * TEFF / 1000
  sun_like: abs(TEFF - 5772) < 200 and abs(LOGG - 4.4) < 0.2
  cool_dwarfs: ${.main_sequence} and TEFF < 4500
  metal_poor: FE_H < -1
