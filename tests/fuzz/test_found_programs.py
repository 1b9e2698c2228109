"""Programs that once failed."""

from . import Program, check


def test_an_update_takes_values_that_an_earlier_kernel_has_inlined(cube):
    program = Program(
        once="""
            x, y = data(0, (4, 8, 48), "float32"), data(1, (8, 4, 48), "float32")
        """,
        each="""
            codes, z = data(2, (32, 48), "int8"), data(3, (8, 4, 48), "float32")
            edge = data(4, (8, 4, 1), "float32")
        """,
        step="""
            turned = ingle.permute_dims(x, (1, 2, 0))
            part = ingle.concat([turned, turned]).reshape(-1)[1945:2009].reshape(8, 4, 2)
            view, floats = turned.mT, codes.astype(ingle.float32).reshape(8, 4, 48)
            parts = [view, y, z, view, x.reshape(8, 4, 48), floats, edge, edge, part, view]
            joined = ingle.concat(parts, axis=2)
            z[:, :, :] += view
            keep(z, joined)
        """,
    )
    check(program, str(cube))
