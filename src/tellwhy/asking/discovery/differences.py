"""Each theme's share in each group of --by, and the differences that chance does not explain."""

import numpy as np
import pandas as pd
from scipy import stats

from tellwhy.asking.discovery.results import Difference
from tellwhy.asking.groups import Groups
from tellwhy.asking.results import Group, Grouping

_FALSE_DISCOVERY_RATE = 0.05


def count_by_group(groups: Groups, has_text: np.ndarray, has_theme: np.ndarray) -> Grouping:
    """`has_theme` is [row, theme]. Only the rows in `has_text` count."""
    table = pd.DataFrame(has_theme[has_text]).groupby(np.array(groups.names, object)[has_text])
    counted = [
        Group(name=str(name), rows=size, counts=counts.tolist(), shares=(counts / size).tolist())
        for (name, size), counts in zip(table.size().items(), table.sum().to_numpy(), strict=True)
    ]
    counted.sort(key=lambda group: (not group.name, 0 if groups.monthly else -group.rows))
    return Grouping(column=groups.column, monthly=groups.monthly, groups=counted)


def find_differences(grouping: Grouping, titles: list[str]) -> list[Difference]:
    """Themes that are commoner in a group than elsewhere, or that rise or fall over the months.

    The tests are Fisher's exact test and the Cochran-Armitage test. The Benjamini-Hochberg
    procedure corrects for their number. The strongest difference is first.
    """
    groups = [group for group in grouping.groups if group.name]
    if len(groups) < 2 or not titles:
        return []
    sizes = np.array([group.rows for group in groups])
    row_count = sizes.sum()
    tests: list[tuple[float, Difference]] = []
    for title, counts in zip(titles, np.array([g.counts for g in groups]).T, strict=True):
        total = counts.sum()
        p_values = stats.hypergeom.sf(counts - 1, row_count, total, sizes)
        theme_tests = [
            (
                p,
                Difference(
                    theme=title,
                    group=group.name,
                    share=count / group.rows,
                    other_share=(total - count) / (row_count - group.rows),
                ),
            )
            for p, group, count in zip(p_values, groups, counts, strict=True)
        ]
        if grouping.monthly:
            p, earlier, later = _test_trend([group.name for group in groups], counts, sizes)
            theme_tests.append(
                (p, Difference(theme=title, group=None, share=later, other_share=earlier))
            )
        tests += theme_tests
    tests.sort(key=lambda test: test[0])
    adjusted = stats.false_discovery_control(np.clip([p for p, _ in tests], 0, 1))
    found = [
        item for p, (_, item) in zip(adjusted, tests, strict=True) if p < _FALSE_DISCOVERY_RATE
    ]
    if not grouping.monthly:
        return found
    # A trend also makes its highest months stand out, and a peak also looks like a trend.
    strongest = {item.theme: item for item in reversed(found)}
    return [item for item in found if strongest[item.theme] is item]


def _test_trend(months: list[str], counts: np.ndarray, sizes: np.ndarray) -> tuple[float, ...]:
    """The p-value, and the shares before and after the mean month."""
    times = np.array(months, "datetime64[M]").astype(float)
    times -= np.average(times, weights=sizes)
    share, is_later = counts.sum() / sizes.sum(), times > 0
    z = counts @ times / max(np.sqrt(share * (1 - share) * (sizes @ times**2)), 1e-9)
    halves = (counts[half].sum() / sizes[half].sum() for half in (~is_later, is_later))
    return 2 * stats.norm.sf(abs(z)), *halves
