"""`primd log`: one log, its replay, and what changed between two."""

from tests.cases import PASTED


def line(impl, dtype, tag, shape, ms):
    mds = " ".join(f"{name}:{dtype}::blocked:{tag}::f0" for name in ("src", "wei", "dst"))
    return f"onednn_verbose,v1,primitive,exec,cpu,matmul,{impl},undef,{mds},,,{shape},{ms}\n"


def test_log_and_replay(cli, tmp_path):
    (tmp_path / "run.log").write_text(PASTED, "utf-16")
    assert all(p["primd_ms"] > 0 for p in cli("log", "run.log", "--replay", "--json")["problems"])
    text = cli("log", "run.log")
    assert all(words in text for words in ("15.0%", "ref_int8:any", "assumed: epsilon", "skipped"))


def test_what_changed_between_two_logs(cli, tmp_path):
    before = [("brg", "f32", "ab", "2x3:3x4", 1), ("brg", "bf16", "ab", "2x3:3x4", 4)]
    before += [("brg", "f32", "ab", "5x3:3x4", 2), ("brg", "f32", "ab", "6x3:3x4", 1)]
    after = [("ref", "f32", "ba", "2x3:3x4", 3)] * 2 + [("brg", "bf16", "ab", "2x3:3x4", 2)]
    after += [("brg", "f32", "ab", "5x3:3x4", 2.05), ("brg", "f32", "ab", "7x3:3x4", 0.5)]
    for name, rows in (("a.log", before), ("b.log", after)):
        (tmp_path / name).write_text("".join(line(*row) for row in rows))
    problems = cli("log", "a.log", "b.log", "--json")["problems"]
    assert [(x["change"], round(x["added_ms"], 2), x["changed_impl"]) for x in problems] == [
        ("slower", 5, True),
        ("new", 0.5, False),
        ("same", 0.05, False),
        ("gone", -1, False),
        ("faster", -2, False),
    ]
    text = cli("log", "a.log", "b.log")
    assert all(
        x in text
        for x in ("brg -> ref", "2x3:3x4 src:bf16 ", "Slower: 1", "Faster: 1", "less often: 1")
    )
    assert "2x3:3x4 src:f32 " in cli("log", "a.log")


def test_a_math_mode_makes_another_problem(cli, tmp_path):
    plain = line("brg", "f32", "ab", "2x3:3x4", 1)
    (tmp_path / "a.log").write_text(plain + plain.replace(",,,", ",attr-fpmath:bf16,,"))
    (tmp_path / "b.log").write_text(plain)
    problems = cli("log", "a.log", "b.log", "--json")["problems"]
    assert [problem["change"] for problem in problems] == ["same", "gone"]
