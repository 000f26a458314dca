import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import gatewise
from gatewise import GatewiseError, Tagger
from gatewise.data.text.tagged import read_tagged
from gatewise.settings.reading import ReadSettings
from gatewise.settings.tag_columns import TagColumns
from gatewise.tasks.tag.spans import allowed_steps, best_path, spans
from gatewise.train import batch_loss

CONLLU = """\
# text = Don't _ go
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVB\t_\t0\troot\t_\t_
2\tn't\tnot\tPART\tRB\t_\t1\tadvmod\t_\t_
2.1\tgo\tgo\t_\t_\t_\t_\t_\t_\t_
3\t_\t_\tSYM\tSYM\t_\t1\tdep\t_\t_

1\tNew York\t_\t_\tNNP\t_\t0\troot\t_\t_
2\t#\t_\tSYM\tSYM\t_\t1\tdep\t_\t_

"""


def read(folder, name, content, **columns):
    (folder / name).write_bytes(content.encode())
    return read_tagged(folder / name, None, TagColumns(**columns), ReadSettings())


def test_conllu_words_are_the_lines_with_whole_ids(tmp_path):
    found = read(tmp_path, "a.conllu", CONLLU)
    assert found.tokens == [["Do", "n't", "_"], ["New York", "#"]]
    assert found.tags == ["AUX", "PART", "SYM", None, "SYM"]
    assert read(tmp_path, "a.txt", CONLLU, tag="XPOS").tags[3] == "NNP"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", '-DOCSTART- -X- O\n\nAda NNP B\n" X O\n\n\n# X O\nNA X O'),
        ("a.bio", '\ufeff# a comment\r\nAda\tB\r\n"\tO\r\n \r\n#\tO\r\nNA\tO\r\n'),
        ("a.tsv", 'Word\tTag\nAda\tB\n"\tO\n\n#\tO\nNA\tO\n'),
        ("a.tsv", '1\tAda\tB\n2\t"\tO\n\n1\t#\tO\n2\tNA\tO\n'),
        ("a.csv", 'token,tag\nAda,B\n"""",O\n\n#,O\nNA,O\n'),
        ("a.csv", 'Sentence #,Word,POS,Tag\ns1,Ada,X,B\n,"""",X,O\ns2,#,X,O\n,NA,X,O\n'),
        (
            "a.jsonl",
            '{"tokens": ["Ada", "\\""], "tags": ["B", "O"]}\n'
            '{"tokens": ["#", "NA"], "tags": ["O", "O"]}\n',
        ),
    ],
)
def test_columns_as_users_save_them(name, content, tmp_path):
    found = read(tmp_path, name, content)
    assert found.tokens == [["Ada", '"'], ["#", "NA"]]
    assert found.tags == ["B", "O", "O", "O"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conllu", CONLLU.replace("\tAUX", ""), "row 3.*9 fields"),
        ("a.txt", "a O\nb O\nc\n", "row 3.*1 column, and most rows have 2"),
        ("a.txt", "a\nb\n", "a column of tags is needed"),
        ("a.csv", "mot,classe\nle,DET\n", "--token"),
        ("a.conllu", "# nothing\n", "no tokens"),
        ("a.txt", "a O\nb O\n", "needs 2 to"),
    ],
)
def test_refusals(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(GatewiseError, match=message):
        Tagger().fit(tmp_path / name)


def test_predict_writes_the_same_conllu_with_upos_filled_in(run, tmp_path):
    data, model, output = tmp_path / "a.conllu", tmp_path / "m.gw", tmp_path / "out.conllu"
    data.write_text(CONLLU)
    small = ["--hidden", 16, "--embedding", 16, "--max-steps", 40, "--valid-share", 0]
    run("train", "tag", data, *small, "--learning-rate", 0.05, "-o", model)
    blank = CONLLU.replace("\tAUX\t", "\t_\t").replace("\tPART\t", "\t_\t")
    data.write_text(blank)
    run("predict", model, data, "-o", output)
    changed = set(output.read_text().split("\n")) ^ set(CONLLU.split("\n"))
    assert [line.split("\t")[1] for line in changed] == ["New York"] * 2
    assert run("predict", model, data).out == output.read_text()
    run("predict", model, data, "-o", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["sentence"].tolist() == [1, 1, 1, 2, 2]


def test_context_and_characters_tag_unknown_words(tagger, sentences, tmp_path):
    tagger.save(tmp_path / "m.gw")
    new = [["met", "Gfedc", "Badge", "."], [], ["the", "in", "Gfedc", "."]]
    expected = [["O", "B-PER", "I-PER", "O"], [], ["O", "O", "B-LOC", "O"]]
    assert gatewise.load(tmp_path / "m.gw").predict(new) == expected
    assert tagger.report.headline == "span_f1"
    assert (
        tagger.report["span_f1"] > 0.9 > tagger.report.baselines["each word's usual tag"]["span_f1"]
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("met\nGfedc\n.\n", "met O\nGfedc B-PER\n. O\n"),
        ("met\tO\nGfedc\tO\n.\tO\n\n", "met\tO\tO\nGfedc\tO\tB-PER\n.\tO\tO\n\n"),
    ],
)
def test_columns_get_a_new_last_column(tagger, content, expected, tmp_path):
    (tmp_path / "a.txt").write_text(content)
    tagger.write(tagger.predict(tmp_path / "a.txt"), tmp_path / "b.txt")
    assert (tmp_path / "b.txt").read_text() == expected


def test_running_text_and_frames_give_the_same_table(tagger, tmp_path):
    (tmp_path / "a.txt").write_text("met Gfedc.\nin Gfedc.\n")
    table = tagger.predict(tmp_path / "a.txt")
    assert table["prediction"].tolist() == ["O", "B-PER", "O", "O", "B-LOC", "O"]
    pd.testing.assert_frame_equal(tagger.predict(table[["sentence", "token"]]), table)


def test_span_scores_by_hand(tagger):
    tokens = [["met", "Gfedc", "Badge", "."], ["in", "Gfedc", "."]]
    truth = [["B-NEW", "B-PER", "O", "O"], ["O", "B-LOC", "O"]]
    report = tagger.evaluate(tokens, truth)
    assert report["accuracy"] == pytest.approx(5 / 7)
    assert (report["span_precision"], report["span_recall"]) == pytest.approx((1 / 2, 1 / 3))
    assert report["span_f1"] == pytest.approx(0.4)
    assert 'no tag "B-NEW"' in report.summary()


def test_padding_is_masked_out_of_the_loss(tagger, sentences):
    def total_loss(rows):
        tokens, tags = ([part[row] for row in rows] for part in sentences)
        batch = tagger.batch(tokens, y=tags).to("cpu")
        with torch.no_grad():
            return batch_loss(tagger.network, batch, tagger.loss)[0].item() * sum(map(len, tokens))

    assert len({len(tokens) for tokens in sentences[0][:5]}) > 1
    assert total_loss(range(5)) == pytest.approx(sum(total_loss([i]) for i in range(5)), abs=1e-4)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A I-A B-A O", [("A", 0, 2), ("A", 2, 3)]),
        ("I-A I-B O I-B", [("A", 0, 1), ("B", 1, 2), ("B", 3, 4)]),
        ("B-A E-A S-A U-A B-A L-A", [("A", 0, 2), ("A", 2, 3), ("A", 3, 4), ("A", 4, 6)]),
    ],
)
def test_spans(tags, expected):
    assert list(spans(tags.split())) == expected


def test_the_best_path_is_the_best_of_all_allowed_ones():
    allowed = allowed_steps(["O", "B-A", "I-A", "B-B", "I-B"])
    paths = [
        path
        for path in itertools.product(range(5), repeat=4)
        if all(allowed[step] for step in itertools.pairwise((-1, *path)))
    ]
    for logits in np.random.default_rng(0).normal(size=(10, 4, 5)):
        best = paths[np.argmax([logits[range(4), path].sum() for path in paths])]
        assert tuple(best_path(logits, allowed)) == best
