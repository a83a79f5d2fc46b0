"""Seeded properties of random well-typed programs. `--programs` sets how many."""

import numpy as np

import ferrule
from ferrule import ir
from graphs import assert_close, normal
from random_programs import Generator, observe


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("programs")))


def test_every_executor_and_every_pass_gives_the_programs_meaning(seed, tmp_path):
    module, result, meaning = Generator(seed).program()
    ferrule.compile(module, executor="vm", cache=False).save(tmp_path / "model.frl")
    models = [ferrule.load(tmp_path / "model.frl")]
    # The passes' own output is checked and run again, from its text.
    for program in (module, ir.parse(ir.to_text(ir.optimize(module)))):
        models.append(ferrule.compile(program, executor="debug"))
    tidied, passes = (
        module,
        (ir.name_steps, ir.inline_bindings, ir.merge_duplicates, ir.fold_constants, ir.remove_dead_code),
    )
    rng = np.random.default_rng(seed)
    for i in rng.permutation(len(passes)):
        tidied = passes[i](tidied)
    models.append(ferrule.compile(tidied, executor="debug"))
    for size in (0, 1, 5):
        args = (np.int64(rng.integers(-2, 9)), np.bool_(size % 2), normal(rng, size), normal(rng, size))
        want = observe(result, meaning(*args), from_ferrule=False)
        for model in models:
            # Rounding errors of a few units grow through the sines of sums.
            assert_close(observe(result, model(*args), from_ferrule=True), want, 1e-3)


def test_text_and_json_give_an_equal_program(seed):
    module = Generator(seed).program()[0]
    other = Generator(seed + 1).program()[0]
    for program in (module, ir.normalize(module)):
        for copy in (ir.parse(ir.to_text(program)), ir.from_json(ir.to_json(program))):
            assert ir.structural_equal(copy, program)
            assert ir.structural_hash(copy) == ir.structural_hash(program)
            assert not ir.structural_equal(copy, other)
