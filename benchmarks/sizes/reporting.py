"""The reporting problems of the size benchmark: five measurements from physics and astronomy."""

import numpy as np

from benchmarks.sizes.problem import Problem

# Quasar variability: a damped random walk about a known mean magnitude. The damping time is of
# interest and the rms is a nuisance. Long damping times are hard to bound from above.

EPOCHS = 100
CADENCE = 10.0  # days


def _walk(theta):
    """The correlation between neighbouring epochs, and the stationary variance."""
    return np.exp(-CADENCE / 10.0 ** theta[..., 0]), 10.0 ** (2 * theta[..., 1])


def simulate_quasar(theta, rng):
    """A stationary light curve, in magnitudes about its mean, at evenly spaced epochs."""
    memory, variance = _walk(theta)
    x = np.sqrt(variance)[:, None] * rng.standard_normal((len(theta), EPOCHS))
    kick = np.sqrt(1 - memory**2)
    for t in range(1, EPOCHS):
        x[:, t] = memory * x[:, t - 1] + kick * x[:, t]
    return x


def quasar_sufficient(x):
    squares = x**2
    lagged = x[:, 1:] * x[:, :-1]
    return np.stack([squares.sum(1), squares[:, 1:-1].sum(1), lagged.sum(1)], axis=-1)


def quasar_log_likelihood(data, theta):
    memory, variance = _walk(theta)
    fresh = 1 - memory**2
    form = data[..., 0] + memory**2 * data[..., 1] - 2 * memory * data[..., 2]
    log_determinant = EPOCHS * np.log(variance) + (EPOCHS - 1) * np.log(fresh)
    return -0.5 * (form / (variance * fresh) + log_determinant)


# Iron line: an unresolved X-ray line on a known power-law continuum. Its energy and its expected
# number of photons are both of interest. With no photons the energy is not identified.

CHANNEL = 0.02  # keV
CHANNELS = 5.9 + CHANNEL * (np.arange(60) + 0.5)
RESOLUTION = 0.07  # keV, one standard deviation
CONTINUUM = 6.0 * (CHANNELS / 6.4) ** -1.8


def _line_counts(theta):
    """The expected counts in each channel."""
    offset = (CHANNELS - theta[..., :1]) / RESOLUTION
    height = theta[..., 1:] * CHANNEL / (RESOLUTION * np.sqrt(2 * np.pi))
    return CONTINUUM + height * np.exp(-0.5 * offset**2)


def _poisson(data, mean):
    """The log likelihood of independent counts `(N, 1, k)` with means `(N or 1, G, k)`."""
    return (np.log(mean) @ np.swapaxes(data, 1, 2))[..., 0] - mean.sum(-1)


def simulate_line(theta, rng):
    """Photon counts in the channels of an X-ray spectrum."""
    return rng.poisson(_line_counts(theta)).astype(float)


def line_log_likelihood(data, theta):
    return _poisson(data, _line_counts(theta))


# Muon lifetime: the delays between a muon stopping in a target and the next pulse, within a gate.
# The share of accidental pulses is a nuisance, and their flat tail mimics a longer life.

STOPS = 60
GATE = 10.0  # microseconds


def simulate_muon(theta, rng):
    """The delay of one pulse, in microseconds."""
    lifetime, accidentals = theta[:, :1], theta[:, 1:]
    quantile, kind = rng.random((2, len(theta), 1))
    decay = -lifetime * np.log1p(quantile * np.expm1(-GATE / lifetime))
    return np.where(kind < accidentals, GATE * quantile, decay)


def muon_log_likelihood(data, theta):
    lifetime, accidentals = theta[..., :1], theta[..., 1:]
    decay = np.exp(-data / lifetime) / (-lifetime * np.expm1(-GATE / lifetime))
    return np.log((1 - accidentals) * decay + accidentals / GATE).sum(-1)


# Neutrino mixing angle: a long-baseline beam, at leading order and in vacuum. Muon disappearance
# cannot tell the two octants apart and electron appearance barely can, so there are two modes.

BEAM_ENERGIES = np.linspace(0.4, 1.1, 8)  # GeV
UNOSCILLATED = 450.0 * np.exp(-0.5 * ((BEAM_ENERGIES - 0.62) / 0.2) ** 2)
OSCILLATION = np.sin(1.267 * 2.5e-3 * 295.0 / BEAM_ENERGIES) ** 2  # 2.5e-3 eV^2, 295 km
SIN2_THETA13 = 0.022
MUON_BACKGROUND = 2.0  # in each bin
ELECTRON_BACKGROUND = 15.0


def _beam_counts(theta):
    """The expected muon events in each energy bin, then all the expected electron events."""
    share = theta * (1 - SIN2_THETA13)
    muons = MUON_BACKGROUND + UNOSCILLATED * (1 - 4 * share * (1 - share) * OSCILLATION)
    electrons = ELECTRON_BACKGROUND + 4 * share * SIN2_THETA13 * (UNOSCILLATED @ OSCILLATION)
    return np.concatenate([muons, electrons], axis=-1)


def simulate_beam(theta, rng):
    """The far detector's muon counts by energy, followed by its electron count."""
    return rng.poisson(_beam_counts(theta)).astype(float)


def beam_log_likelihood(data, theta):
    return _poisson(data, _beam_counts(theta))


# Standard siren distance: a binary merger of known masses, phase and orientation on the sky. The
# inclination is a nuisance, and a near, tilted orbit looks much like a far, face-on one.

REACH = 1400.0  # Mpc at which each polarisation of a face-on binary has unit signal to noise


def _amplitudes(theta):
    """The plus and cross amplitudes, in units of the noise."""
    loudness, cosine = REACH / theta[..., 0], theta[..., 1]
    return loudness * (1 + cosine**2) / 2, loudness * cosine


def simulate_siren(theta, rng):
    """The matched-filter outputs for the two polarisations, each with unit Gaussian noise."""
    return np.stack(_amplitudes(theta), axis=-1) + rng.standard_normal((len(theta), 2))


def siren_log_likelihood(data, theta):
    plus, cross = _amplitudes(theta)
    return -0.5 * ((data[..., 0] - plus) ** 2 + (data[..., 1] - cross) ** 2)


PROBLEMS = [
    Problem(
        name="quasar variability",
        bounds={"log10_days": (0.5, 2.5), "log10_rms": (-1.5, -0.3)},
        simulate=simulate_quasar,
        log_likelihood=quasar_log_likelihood,
        probes=[(1.0, -1.1), (1.4, -0.6), (1.7, -0.9), (2.1, -0.8), (2.5, -0.7)],
        interest=1,
        sufficient=quasar_sufficient,
    ),
    Problem(
        name="iron line",
        bounds={"energy": (6.1, 6.9), "photons": (0.0, 200.0)},
        simulate=simulate_line,
        log_likelihood=line_log_likelihood,
        probes=[(6.4, 90.0), (6.7, 150.0), (6.25, 45.0), (6.9, 110.0), (6.4, 0.0)],
    ),
    Problem(
        name="muon lifetime",
        bounds={"lifetime": (0.2, 3.0), "accidentals": (0.0, 0.4)},
        simulate=simulate_muon,
        log_likelihood=muon_log_likelihood,
        probes=[(0.2, 0.15), (0.55, 0.3), (0.9, 0.0), (1.5, 0.2), (2.2, 0.1)],
        interest=1,
        n=STOPS,
    ),
    Problem(
        name="neutrino mixing angle",
        bounds={"sin2_theta23": (0.3, 0.7)},
        simulate=simulate_beam,
        log_likelihood=beam_log_likelihood,
        probes=[(0.3,), (0.42,), (0.5,), (0.57,), (0.64,)],
    ),
    Problem(
        name="standard siren distance",
        bounds={"distance": (20.0, 200.0), "cos_inclination": (0.0, 1.0)},
        simulate=simulate_siren,
        log_likelihood=siren_log_likelihood,
        probes=[(40.0, 0.85), (70.0, 1.0), (60.0, 0.2), (90.0, 0.55), (130.0, 0.8)],
        interest=1,
    ),
]
