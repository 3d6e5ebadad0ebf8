"""Held-out families with nuisances that the data constrain."""

import numpy as np


def fields(bounds, simulate, statistic, interest):
    return {"bounds": bounds, "simulate": simulate, "statistic": statistic, "interest": interest}


def combination(draw):
    """Measurements that disagree by an unknown scatter, combined as by DerSimonian and Laird."""
    variances = draw.uniform(0.7, 2.5, draw.integers(8, 13)) ** 2
    weights = 1 / variances

    def simulate(theta, rng):
        return rng.normal(theta[:, :1], np.sqrt(variances + theta[:, 1:] ** 2))

    def statistic(x, theta):
        misfit = (x - (x @ weights / weights.sum())[:, None]) ** 2 @ weights
        scatter = (misfit - len(weights) + 1) / (weights.sum() - weights @ weights / weights.sum())
        widened = 1 / (variances + scatter.clip(0)[:, None])
        return ((x - theta) * widened).sum(1) ** 2 / widened.sum(1)

    return fields({"hubble": (62, 78), "scatter": (0, draw.uniform(3, 4))}, simulate, statistic, 1)


def supernovae(draw):
    """A binned Hubble diagram, with a score test that marginalises calibrated systematics."""
    redshifts = np.linspace(0.05, draw.uniform(1.1, 1.5), 12)
    errors = draw.uniform(0.02, 0.03) * (1 + redshifts)
    effects = np.stack(
        [np.full(12, 0.1), 0.03 * redshifts, 0.02 * np.sin(5 * redshifts), 0.002 / redshifts]
    )
    precision = np.linalg.inv(np.diag(errors**2 + 0.02**2) + effects.T @ effects)
    # The two directions in which cosmology moves the diagram, made orthonormal under the noise.
    directions = np.stack([np.log1p(redshifts), np.log1p(redshifts) ** 2])
    root = np.linalg.cholesky(directions @ precision @ directions.T)
    scores = np.linalg.solve(root, directions @ precision)
    steps = np.diff(redshifts, prepend=0)
    middles = 1 + redshifts - steps / 2

    def modulus(theta):
        matter, w = theta[:, :1], theta[:, 1:2]
        rate = np.sqrt(matter * middles**3 + (1 - matter) * middles ** (3 + 3 * w))
        return 5 * np.log10((1 + redshifts) * np.cumsum(steps / rate, 1))

    def simulate(theta, rng):
        shifts, scatter = theta[:, 2:6], theta[:, 6:]
        diagram = rng.normal(modulus(theta) + shifts @ effects, np.hypot(errors, scatter))
        repeats = scatter * np.sqrt(rng.chisquare(30, scatter.shape) / 30)
        return np.hstack([diagram, rng.normal(shifts), repeats])

    def statistic(x, theta):
        residual = x[:, :12] - modulus(theta) - x[:, 12:16] @ effects
        variance = (scores**2 @ errors**2) + ((effects @ scores.T) ** 2).sum(0)
        variance = variance + x[:, 16:] ** 2 * (scores**2).sum(1)
        return ((residual @ scores.T) ** 2 / variance).sum(1)

    bounds = {"matter": (0.1, 0.5), "w": (-1.6, -0.5)}
    bounds |= dict.fromkeys(("magnitude", "evolution", "colour", "flow"), (-2.5, 2.5))
    return fields(bounds | {"scatter": (0.005, 0.06)}, simulate, statistic, 2)


def planet_occurrence(draw):
    """An upper limit on how many stars host a planet, on the arcsine scale. T is 0 for an excess.

    Injections measure the completeness, and scrambled light curves the false alarms. The statistic
    overlooks that the noise of a season moves the completeness of the survey itself.
    """
    stars, injections = draw.integers(180, 260), draw.integers(80, 140)
    scrambles, season = stars * draw.integers(2, 5), draw.uniform(0.04, 0.08)

    def simulate(theta, rng):
        occurrence, completeness, alarms = theta.T
        found = occurrence * completeness ** rng.lognormal(0, season, len(theta))
        candidates = rng.binomial(stars, found + (1 - found) * alarms)
        controls = rng.binomial(injections, completeness), rng.binomial(scrambles, alarms)
        return np.stack([candidates, *controls], 1).astype(float)

    def statistic(x, theta):
        seen, completeness, alarms = (
            (x + 3 / 8) / (np.array([stars, injections, scrambles]) + 3 / 4)
        ).T
        found = theta[:, 0] * completeness
        expected = found + (1 - found) * alarms
        spread = (theta[:, 0] * (1 - alarms)) ** 2 * completeness * (1 - completeness) / injections
        spread += (1 - found) ** 2 * alarms * (1 - alarms) / scrambles
        deficit = 2 * (np.arcsin(np.sqrt(expected)) - np.arcsin(np.sqrt(seen)))
        return deficit.clip(0) ** 2 / (1 / stars + spread / (expected * (1 - expected)))

    bounds = {
        "occurrence": (0, draw.uniform(0.15, 0.25)),
        "completeness": (0.4, 0.9),
        "alarms": (0.008, draw.uniform(0.04, 0.06)),
    }
    return fields(bounds, simulate, statistic, 1)


def tritium_endpoint(draw):
    """The squared neutrino mass from two campaigns of integral spectra, by a linearised fit.

    Calibrations enter as pulls, and T is the change in chi-square from the best physical mass.
    The fit takes the nominal Poisson errors, and so overlooks that the background is overdispersed.
    """
    depths = np.concatenate([[-30, -5], np.geomspace(2, draw.uniform(35, 42), 10)])
    times = draw.uniform(0.7, 1.3, (2, 1)) / (1 + (depths / 15) ** 2)
    activity, background = draw.uniform(25, 40), draw.uniform(1.5e4, 2.5e4)
    # Two endpoints, activities and backgrounds; opacity, energy loss, broadening, background slope.
    nominal = np.array([0, 0, 1, 1, 1, 1, 0.8, 12.6, 0.1, 0])
    errors = np.array([0.008, 0.05, 0.03, 1e-4]) * draw.uniform(0.8, 1.2, 4)

    def spectra(theta):
        mass, opacity, loss, broadening, slope = theta.T[[0, 7, 8, 9, 10], :, None, None]

        def integral(energy):
            energy = energy.clip(0)
            room = (energy**2 - mass).clip(0)
            return np.sqrt(room) * (room + 3 * broadening)

        energy = depths + theta[:, 1:3, None]
        signal = np.exp(0.8 - opacity) * (integral(energy) + opacity * integral(energy - loss))
        flat = background * theta[:, 5:7, None] * (1 + slope * depths)
        return tuple(
            (times * rate).reshape(len(theta), -1)
            for rate in (activity * theta[:, 3:5, None] * signal, flat)
        )

    def expected(theta):
        return np.hstack([sum(spectra(theta)), theta[:, 7:11]])

    centre = np.append(0, nominal)[None]
    template = expected(centre)[0]
    noise = np.append(np.sqrt(template[:-4]), errors)
    gradients = (expected(centre + 1e-6 * np.eye(11)) - template) / 1e-6
    solution = np.linalg.pinv(gradients / noise)
    variance = solution[:, 0] @ solution[:, 0]

    def simulate(theta, rng):
        signal, flat = spectra(theta)
        flat = flat + np.sqrt(theta[:, 11:] * flat) * rng.standard_normal(flat.shape)
        return np.hstack([rng.poisson(signal + flat), rng.normal(theta[:, 7:11], errors)])

    def statistic(x, theta):
        shifts = (x - template) / noise @ solution
        fitted = shifts[:, 0] / (1 + shifts[:, 3:5].mean(1))
        return ((fitted - theta[:, 0]) ** 2 - np.minimum(fitted, 0) ** 2) / variance

    bounds = {"mass_squared": (0, draw.uniform(2.5, 3.5))}
    for name, span in {"endpoint": (-0.2, 0.2), "activity": (0.85, 1.15)}.items():
        bounds |= {f"{name}{i}": span for i in range(2)}
    bounds |= {f"background{i}": (0.7, 1.3) for i in range(2)}
    names = "opacity", "loss", "broadening", "slope"
    for name, value, error in zip(names, nominal[6:], errors, strict=True):
        bounds[name] = (value - 2.5 * error, value + 2.5 * error)
    return fields(bounds | {"overdispersion": (0, 0.3)}, simulate, statistic, 1)


# None keeps the number of a problem that moved to `retired.py`.
FAMILIES = [combination, None, supernovae, None, planet_occurrence, tritium_endpoint]
