"""Uses the plugin from Python and from a compiled program. Give it the path of the built library."""

import sys

import numpy as np

import ferrule


@ferrule.register_object("example.Histogram")
class Histogram(ferrule.Object):
    def __getitem__(self, number: int) -> int:
        count: int = ferrule.get_function("histogram.count")(self, number)
        return count


PROGRAM = b"""ferrule 1

type Histogram {}

fn @main(%x: f32[n]) {
  %histogram = extern("histogram.make", fn(i64[]) -> Histogram)(4)
  extern("histogram.add", fn(Histogram, f32[?]) -> ())(%histogram, sigmoid(%x))
  return %histogram, extern("histogram.counts", fn(Histogram) -> i64[4])(%histogram)
}
"""


def main() -> None:
    ferrule.load_plugin(sys.argv[1])
    histogram, counts = ferrule.compile(PROGRAM)(np.float32([-5, -4, 0.5, 3, 9, 20]))
    print("counts", counts)
    ferrule.get_function("histogram.for_each_bin")(histogram, lambda own, n: print(f"bin {n} has {own[n]}"))


if __name__ == "__main__":
    main()
