"""Twelve multimodal inference problems, two for each number of parameters from one to six."""

import math
from itertools import pairwise

import numpy as np
import torch

from benchmarks.pieces.problem import Problem

TWO_PI = 2 * math.pi


def _tensor(values):
    return torch.tensor(np.array(values, dtype=np.float64))


def _columns(theta):
    """Split (N, d) parameters into d columns that broadcast against a row of measurements."""
    return theta.split(1, dim=1)


def _points(*images):
    """Stack M images, each a sequence of d arrays of length N, into (N, M, d)."""
    return np.stack([np.stack(image, axis=-1) for image in images], axis=1)


def _across_the_seam(points, axis):
    """Wrap an angle into [-pi, pi) and add each point's copy on the opposite face."""
    wrapped = points.copy()
    wrapped[..., axis] = (points[..., axis] + math.pi) % TWO_PI - math.pi
    opposite = wrapped.copy()
    opposite[..., axis] = np.where(wrapped[..., axis] > 0, -math.pi, math.pi)
    return np.concatenate([wrapped, opposite], axis=1)


def _problem(name, bounds, simulate, statistic, images):
    lower, upper = np.array(bounds).T

    def modes(x, theta):
        return np.clip(images(x, theta), lower, upper)

    return Problem(name, bounds, simulate, statistic, modes)


def _gaussian_problem(name, bounds, mean, noise, images):
    """Independent normal errors of known size, judged by chi-square."""

    def simulate(theta, rng):
        return rng.normal(mean(_tensor(theta)).numpy(), noise)

    def statistic(x, theta):
        return (x - mean(theta)).square().sum(dim=1) / noise**2

    return _problem(name, bounds, simulate, statistic, images)


def _deviance(counts, expected):
    return 2 * (expected - counts + counts * (counts.clamp(min=1) / expected).log()).sum(dim=-1)


def _counting_problem(name, bounds, mean, images):
    """Independent Poisson counts, judged by the deviance."""

    def simulate(theta, rng):
        return rng.poisson(mean(_tensor(theta)).numpy()).astype(np.float64)

    def statistic(x, theta):
        return _deviance(x, mean(theta))

    return _problem(name, bounds, simulate, statistic, images)


def nightly_aliases():
    """A star's pulsation frequency, from one look a night at almost the same hour."""
    nights = _tensor([1, 2, 3, 5, 6, 8, 11, 12, 15, 17, 18, 21])
    minutes_late = _tensor([12, -31, 25, 4, -18, 38, -9, -36, 21, -2, 30, -24])
    times = nights + minutes_late / 1440

    def brightness(frequency):
        return torch.cos(TWO_PI * frequency * times)

    def images(x, theta):
        folded = np.abs(theta - np.round(theta))
        aliases = [np.arange(0, 4) + folded, np.arange(1, 5) - folded]
        return np.concatenate(aliases, axis=1)[..., None]

    return _gaussian_problem("nightly aliases", [(0.05, 3.95)], brightness, 0.3, images)


def resonance_flanks():
    """A beam's energy, from yields that fit either flank of a broad or of a narrow resonance."""
    background = _tensor([30, 24, 36])
    broad_yield = _tensor([420, 260, 150])
    narrow_yield = _tensor([500, 335, 165])
    flank_edges = [1.0, 3.2, 6.4, 7.1, 8.0]

    def yields(energy):
        broad = 1 / (1 + ((energy - 3.2) / 1.1).square())
        narrow = 1 / (1 + ((energy - 7.1) / 0.07).square())
        return background + broad_yield * broad + narrow_yield * narrow

    def best_on_each_flank(x, theta):
        counts = _tensor(x)
        best = []
        for start, stop in pairwise(flank_edges):
            energies = _tensor(np.linspace(start, stop, 300))[:, None]
            expected = yields(energies)
            misfit = expected.sum(dim=1) - counts @ expected.log().T
            best.append(energies[misfit.argmin(dim=1)].numpy())
        return np.stack(best, axis=1)

    return _counting_problem("resonance flanks", [(1.0, 8.0)], yields, best_on_each_flank)


def mirrored_beacon():
    """A beacon ranged from a short, nearly straight array: two thin arcs, one often cut off."""
    station_east = _tensor([-1.0, -0.45, 0.1, 0.5, 1.0])
    station_north = _tensor([0.012, -0.02, 0.016, -0.018, 0.01])

    def ranges(theta):
        east, north = _columns(theta)
        return ((east - station_east).square() + (north - station_north).square()).sqrt()

    def images(x, theta):
        east, north = theta.T
        return _points((east, north), (east, -north))

    bounds = [(-7.0, 9.0), (-6.0, 8.0)]
    return _gaussian_problem("mirrored beacon", bounds, ranges, 0.035, images)


def neutrino_octants():
    """A mixing angle and a mass splitting, with octant and ordering only weakly resolved."""
    energies = _tensor(np.linspace(0.9, 3.6, 10))
    flux = 150 + 500 * torch.exp(-((energies - 1.9) / 0.8).square())
    phase_per_splitting = 1.267 * 0.810 / energies
    solar_shift = 0.04

    def spectrum(theta):
        angle, splitting = _columns(theta)
        oscillation = torch.sin((splitting - solar_shift) * phase_per_splitting).square()
        survivors = 15 + flux * (1 - torch.sin(2 * angle).square() * oscillation)
        appearance_rate = (flux * oscillation).sum(dim=1, keepdim=True) * torch.sin(angle).square()
        electrons = 40 + 0.006 * appearance_rate * (1 + 0.05 * splitting)
        return torch.cat([survivors, electrons], dim=1)

    def images(x, theta):
        angle, splitting = theta.T
        octants = (angle, math.pi / 2 - angle)
        orderings = (splitting, 2 * solar_shift - splitting)
        return _points(*[(octant, ordering) for octant in octants for ordering in orderings])

    return _counting_problem("neutrino octants", [(0.3, 1.2), (-4.0, 4.5)], spectrum, images)


def planet_wobble():
    """A circular orbit's frequency, amplitude and phase, with daily aliases and a phase seam."""
    nights = _tensor([-11, -10, -9, -7, -6, -4, -3, -2, 0, 1, 2, 4, 5, 7, 8, 10, 11, 13])
    minutes_late = _tensor(
        [14, -22, 5, 27, -11, -29, 19, -3, 24, -17, 8, -26, 30, -7, 12, -20, 2, -13]
    )
    times = nights + minutes_late / 1440

    def velocity(theta):
        frequency, amplitude, phase = _columns(theta)
        return amplitude * torch.sin(TWO_PI * frequency * times + phase)

    def images(x, theta):
        frequency, amplitude, phase = theta.T
        offset = frequency - np.round(frequency)
        direct = [(cycles + offset, amplitude, phase) for cycles in range(3)]
        mirrored = [(cycles - offset, amplitude, math.pi - phase) for cycles in range(3)]
        return _across_the_seam(_points(*direct, *mirrored), axis=2)

    bounds = [(0.08, 2.4), (3.0, 7.0), (-math.pi, math.pi)]
    return _gaussian_problem("planet wobble", bounds, velocity, 1.0, images)


def interfering_resonance():
    """A resonance on a continuum, fitted alike by constructive and destructive interference."""
    detunings = _tensor([-6, -4, -2.8, -2, -1.4, -0.9, -0.45, 0, 0.45, 0.9, 1.4, 2, 2.8, 4, 6])

    def counts(theta):
        half_width, coupling, phase = _columns(theta)
        reduced = detunings / half_width
        real = reduced + coupling * torch.cos(phase)
        imaginary = 1 + coupling * torch.sin(phase)
        return 25 + 300 * (real.square() + imaginary.square()) / (reduced.square() + 1)

    def images(x, theta):
        half_width, coupling, phase = theta.T
        real, imaginary = coupling * np.cos(phase), -2 - coupling * np.sin(phase)
        twin = (half_width, np.hypot(real, imaginary), np.arctan2(imaginary, real))
        return _across_the_seam(_points((half_width, coupling, phase), twin), axis=2)

    bounds = [(0.5, 2.0), (0.2, 3.2), (-math.pi, math.pi)]
    return _counting_problem("interfering resonance", bounds, counts, images)


def flip_flop_kinetics():
    """A drug's absorption, elimination, volume and lag, where the two rates can trade places."""
    hours = _tensor([0.6, 0.8, 1.1, 1.5, 2, 3, 4, 6, 8, 11, 15, 20])
    assay_floor = 0.01

    def log_concentration(theta):
        log_absorption, log_elimination, log_volume, lag = _columns(theta)
        absorption, elimination = log_absorption.exp(), log_elimination.exp()
        elapsed = hours - lag
        slower = torch.minimum(absorption, elimination)
        gap = (absorption - elimination).abs().clamp(min=1e-9)
        shape = -torch.expm1(-gap * elapsed) * torch.exp(-slower * elapsed) / gap
        return torch.log(assay_floor + 10 * (log_absorption - log_volume).exp() * shape)

    def images(x, theta):
        log_absorption, log_elimination, log_volume, lag = theta.T
        twin_volume = log_volume + log_elimination - log_absorption
        return _points(theta.T, (log_elimination, log_absorption, twin_volume, lag))

    bounds = [(-2.5, 0.8), (-2.8, 0.5), (-2.0, 2.0), (0.0, 0.5)]
    return _gaussian_problem("flip flop kinetics", bounds, log_concentration, 0.06, images)


def binary_fringes():
    """A binary's offset, flux ratio and size from fringes, blind to side and nearly to role."""
    index = _tensor(np.arange(20))
    baseline = 0.06 + 0.022 * index
    golden_angle = math.pi * (3 - math.sqrt(5))
    east_frequency = TWO_PI * baseline * torch.cos(golden_angle * index)
    north_frequency = TWO_PI * baseline * torch.sin(golden_angle * index)

    def squared_visibility(theta):
        east, north, log_flux_ratio, diameter = _columns(theta)
        companion_share = torch.sigmoid(log_flux_ratio)
        primary = (1 - companion_share) * torch.exp(-1.23 * (diameter * baseline).square())
        fringe = torch.cos(east * east_frequency + north * north_frequency)
        return primary.square() + companion_share * (companion_share + 2 * primary * fringe)

    def images(x, theta):
        east, north, log_flux_ratio, diameter = theta.T
        # With the roles swapped, the diameter changes to keep the mean loss of visibility.
        swapped_diameter = diameter * np.exp(-0.75 * log_flux_ratio)
        roles = [(log_flux_ratio, diameter), (-log_flux_ratio, swapped_diameter)]
        return _points(*[(side * east, side * north, *role) for side in (1, -1) for role in roles])

    bounds = [(-3.0, 3.5), (-3.5, 3.0), (-1.6, 1.3), (0.1, 0.9)]
    return _gaussian_problem("binary fringes", bounds, squared_visibility, 0.035, images)


def satellite_parallax():
    """A microlensing event seen from the ground and from space, with its fourfold degeneracy."""
    ground_days = _tensor([-32, -21, -14, -9, -6, -3, -1, 1, 3, 6, 9, 14, 21, 32])
    satellite_days = _tensor([-28, -19, -13, -8, -4, 0, 4, 8, 13, 19, 28])
    satellite_distance = 1 + 0.0015 * satellite_days
    source_radius = 0.08

    def log_magnification(along, across):
        squared = along.square() + across.square() + source_radius**2
        return torch.log((squared + 2) * torch.rsqrt(squared * (squared + 4)))

    def light_curves(theta):
        peak_day, impact, crossing_time, parallax_along, parallax_across = _columns(theta)
        ground = log_magnification((ground_days - peak_day) / crossing_time, impact)
        satellite = log_magnification(
            (satellite_days - peak_day) / crossing_time + parallax_along * satellite_distance,
            impact + parallax_across * satellite_distance,
        )
        return torch.cat([ground, satellite], dim=1)

    def images(x, theta):
        peak_day, impact, crossing_time, parallax_along, parallax_across = theta.T
        satellite_impact = impact + parallax_across
        return _points(
            *[
                (peak_day, ground, crossing_time, parallax_along, satellite - ground)
                for ground in (impact, -impact)
                for satellite in (satellite_impact, -satellite_impact)
            ]
        )

    bounds = [(-5.0, 5.0), (-0.6, 0.7), (12.0, 30.0), (-0.5, 0.5), (-0.9, 0.8)]
    return _gaussian_problem("satellite parallax", bounds, light_curves, 0.025, images)


def amplitude_signs():
    """Five couplings from rates quadratic in four amplitudes, whose signs are barely measured."""
    standard_amplitudes = np.array([0.35, -0.25, 0.15, 0.3, 0.0])
    mixing = np.array(
        [
            [1.0, 0.35, 0.0, -0.2, 0.1],
            [-0.3, 1.0, 0.25, 0.0, -0.15],
            [0.1, -0.2, 0.9, 0.35, 0.0],
            [0.25, 0.0, -0.3, 1.0, 0.2],
            [0.0, 0.2, -0.1, -0.25, 1.0],
        ]
    )
    rate_weights = _tensor(
        [
            [1.0, 0.1, 0.0, 0.1, 0.6, 0.0, 0.3, 0.2],
            [0.2, 0.8, 0.1, 0.0, 0.5, 0.1, 0.0, 0.4],
            [0.0, 0.2, 1.3, 0.1, 0.0, 0.7, 0.5, 0.1],
            [0.1, 0.0, 0.2, 0.7, 0.1, 0.5, 0.2, 0.4],
        ]
    )
    standard_tensor, mixing_tensor = _tensor(standard_amplitudes), _tensor(mixing)
    signs = np.array(
        [[-1.0 if pattern >> bit & 1 else 1.0 for bit in range(5)] for pattern in range(16)]
    )

    def observables(couplings):
        amplitudes = standard_tensor + couplings @ mixing_tensor.T
        first, second, third, fourth, fifth = _columns(amplitudes)
        rates = amplitudes[:, :4].square() @ rate_weights
        asymmetries = [0.04 * first * second, 0.05 * third * fourth, 0.03 * (first + third)]
        polarisation = 0.6 * fifth + 0.4 * (first.square() - fourth.square())
        return torch.cat([rates, *asymmetries, polarisation], dim=1)

    def images(x, theta):
        flipped = (standard_amplitudes + theta @ mixing.T)[:, None, :] * signs
        return (flipped - standard_amplitudes) @ np.linalg.inv(mixing).T

    return _gaussian_problem("amplitude signs", [(-1.5, 1.5)] * 5, observables, 0.04, images)


def three_lines():
    """Positions and heights of three spectral lines whose unequal widths hint at their labels."""
    channels = _tensor(np.linspace(0, 10, 26))
    widths = np.array([0.44, 0.5, 0.58])
    orders = [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]

    def spectrum(theta):
        columns = _columns(theta)
        counts = 20.0
        for position, height, width in zip(columns[:3], columns[3:], widths.tolist(), strict=True):
            counts = counts + height / (1 + ((channels - position) / width).square())
        return counts

    def images(x, theta):
        positions, heights = theta[:, :3], theta[:, 3:]
        relabelled = []
        for order in map(list, orders):
            matched_heights = heights[:, order] * np.sqrt(widths[order] / widths)
            relabelled.append(np.concatenate([positions[:, order], matched_heights], axis=1))
        return np.stack(relabelled, axis=1)

    bounds = [(1.0, 9.0)] * 3 + [(90.0, 400.0)] * 3
    return _counting_problem("three lines", bounds, spectrum, images)


def marker_pose():
    """A flat marker's position and attitude from one photograph, tilted towards us or away."""
    dot_u = _tensor([-0.1, 0.1, 0.1, -0.1, 0.03, -0.05])
    dot_v = _tensor([-0.08, -0.08, 0.08, 0.08, 0.05, -0.01])
    focal_length = 800.0

    def marker_axes(pitch, yaw, roll):
        """The camera-frame components of the marker's two edges."""
        sin_pitch, cos_pitch = torch.sin(pitch), torch.cos(pitch)
        sin_yaw, cos_yaw = torch.sin(yaw), torch.cos(yaw)
        sin_roll, cos_roll = torch.sin(roll), torch.cos(roll)
        unrolled_u = torch.cat([cos_yaw, sin_pitch * sin_yaw, -cos_pitch * sin_yaw], dim=1)
        unrolled_v = torch.cat([torch.zeros_like(yaw), cos_pitch, sin_pitch], dim=1)
        return (
            cos_roll * unrolled_u + sin_roll * unrolled_v,
            cos_roll * unrolled_v - sin_roll * unrolled_u,
        )

    def pixels(theta):
        axis_u, axis_v = marker_axes(*_columns(theta[:, 3:]))
        right, up, depth = (
            centre + along_u * dot_u + along_v * dot_v
            for centre, along_u, along_v in zip(
                _columns(theta[:, :3]), _columns(axis_u), _columns(axis_v), strict=True
            )
        )
        scale = focal_length / depth
        return torch.cat([right * scale, up * scale], dim=1)

    def images(x, theta):
        centre = theta[:, :3]
        sight = centre / np.linalg.norm(centre, axis=1, keepdims=True)
        axes = [axis.numpy() for axis in marker_axes(*_columns(_tensor(theta[:, 3:])))]
        axis_u, axis_v = (
            axis - 2 * (axis * sight).sum(axis=1, keepdims=True) * sight for axis in axes
        )
        normal = np.cross(axis_u, axis_v)
        pitch = np.arctan2(-normal[:, 1], normal[:, 2])
        yaw = np.arcsin(np.clip(normal[:, 0], -1, 1))
        roll = np.arctan2(-axis_v[:, 0], axis_u[:, 0])
        return _across_the_seam(_points(theta.T, (*centre.T, pitch, yaw, roll)), axis=5)

    bounds = [(-0.3, 0.3), (-0.3, 0.3), (1.8, 3.6), (-1.0, 1.0), (-1.0, 1.0), (-math.pi, math.pi)]
    return _gaussian_problem("marker pose", bounds, pixels, 1.0, images)


PROBLEMS: list[Problem] = [
    nightly_aliases(),
    resonance_flanks(),
    mirrored_beacon(),
    neutrino_octants(),
    planet_wobble(),
    interfering_resonance(),
    flip_flop_kinetics(),
    binary_fringes(),
    satellite_parallax(),
    amplitude_signs(),
    three_lines(),
    marker_pose(),
]
