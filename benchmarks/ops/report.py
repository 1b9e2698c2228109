"""A sweep as a table, worst first."""

import statistics

TARGET = 1.2


def ratios(run):
    found = {name: each["ingle"] / each["torch"] for name, each in run["results"].items()}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def _share_of_limit(run, result):
    rate = run["half_flops_per_second" if result["is_half"] else "flops_per_second"]
    floors = {
        "memory": result["bytes"] / run["bytes_per_second"],
        "arithmetic": result["flops"] / rate,
    }
    limit = max(floors, key=floors.get)
    return f"{floors[limit] / result['ingle']:6.0%} of {limit}"


def print_report(run, shown=None):
    found = ratios(run)
    print(f"{run['hardware']}; PyTorch {run['torch']}")
    print(f"{'':<56}{'ratio':>7}{'Ingle µs':>11}{'PyTorch µs':>11}  share of the limit")
    for name, ratio in list(found.items())[:shown]:
        result = run["results"][name]
        times = f"{result['ingle'] * 1e6:11.1f}{result['torch'] * 1e6:11.1f}"
        print(f"{name:<56}{ratio:7.2f}{times}{_share_of_limit(run, result)}")
        for kernel, seconds in result.get("kernels", ()):
            print(f"    {kernel[:58]:<59}{seconds * 1e6:11.1f}")
    if found:
        mean, over = statistics.geometric_mean(found.values()), TARGET
        count = sum(ratio > over for ratio in found.values())
        print(f"{len(found)} timings: geometric mean {mean:.2f}, {count} over {over}")
    print(", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in run["seconds"].items()))
    for name, why in run["errors"].items():
        print(f"error in {name}: {why}")
