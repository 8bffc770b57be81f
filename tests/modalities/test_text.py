import json
import shutil

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from sdkt_plugin import Example, SdktError, SdktWarning, configure, load_run, model, run
from sdkt_plugin.backbones.hf_text import SentenceEncoder
from sdkt_plugin.engine.assembly import build_backbone
from sdkt_plugin.modalities.reading import read_examples
from sdkt_plugin.modalities.text import TextModality

transformers = pytest.importorskip("transformers")

WORDS = [f"w{number}" for number in range(40)]
# As wide as an item is long, so that shapes alone cannot tell ids from cached features.
WIDTH = 16


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


@pytest.fixture(scope="module")
def plain_bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", ":", *WORDS]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=WIDTH,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture
def sentence_model(plain_bert, tmp_path):
    """Make a copy of the tiny model with the files that sentence-transformers adds."""

    def make(pooling, steps=("Transformer", "Pooling"), name="model", **general):
        folder = shutil.copytree(plain_bert, tmp_path / name)
        modules = [{"path": step, "type": f"sentence_transformers.models.{step}"} for step in steps]
        write_json(folder / "modules.json", modules)
        write_json(folder / "Pooling" / "config.json", pooling)
        write_json(folder / "sentence_bert_config.json", {"max_seq_length": 12})
        write_json(folder / "config_sentence_transformers.json", general)
        return folder

    return make


def opened(source, **settings):
    backbone = build_backbone(f"hf:{source}", modality=TextModality(**settings)).eval()
    return TextModality(**settings).for_backbone(backbone), backbone


def embed(source, texts):
    modality, backbone = opened(source)
    return backbone(torch.stack([modality.read(text) for text in texts]))


def write_intents(path):
    rows = [
        f"w{intent} w{intent} w{20 + n} {'w39 ' * (n % 3)},intent {intent}"
        for intent in range(8)
        for n in range(10)
    ]
    path.write_text("\n".join(["text,intent", *rows]))
    return path


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda t: t.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda tokens: tokens[0]),
        ({"pooling_mode": "max"}, lambda tokens: tokens.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
    ],
    ids=["mean", "cls", "max", "last"],
)
def test_a_texts_features_are_pooled_as_its_files_say_whatever_is_beside_it(
    sentence_model, pooling, pool
):
    folder = sentence_model(pooling, ("Transformer", "Pooling", "Normalize"))
    texts = [" ".join(WORDS[n : n + 1 + n * 7 % 15]) for n in range(39)] * 4
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder)
    wanted = []
    for text in texts[:39]:
        given = tokenizer(text, truncation=True, max_length=12, return_tensors="pt")
        pooled = pool(network(**given).last_hidden_state[0])
        wanted.append(pooled / pooled.norm())
    torch.testing.assert_close(embed(folder, texts), torch.stack(wanted * 4))


@pytest.fixture
def tiny_mpnet(plain_bert, tmp_path):
    """Make a tiny network of the default encoder's kind, with the tiny BERT's tokenizer."""
    folder = shutil.copytree(plain_bert, tmp_path / "mpnet")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, model_max_length=WIDTH)
    tokenizer.save_pretrained(folder)
    config = transformers.MPNetConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.3,  # At the usual size, a layer hardly changes its input.
    )
    torch.manual_seed(0)
    transformers.MPNetModel(config).save_pretrained(folder)
    return folder


def test_the_middle_layer_joins_the_features_and_is_stored(tiny_mpnet, tmp_path, monkeypatch):
    texts = ["w1", "w2 w3 w4 w5"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_mpnet)
    network = transformers.AutoModel.from_pretrained(tiny_mpnet)
    wanted = []
    for text in texts:
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        layers = network(ids, output_hidden_states=True).hidden_states
        _, middle, last = (layer[0].mean(0) for layer in layers)
        wanted.append(torch.cat([last / last.norm(), 0.7 * middle / middle.norm()]))

    table = write_intents(tmp_path / "intents.csv")
    columns = {"text_column": "text", "label_column": "intent"}
    fitted = model.fit(table, f"hf:{tiny_mpnet}+middle", settings=columns).model
    model.save(fitted, tmp_path / "intents.sdkt")
    shutil.rmtree(tiny_mpnet)
    monkeypatch.setattr("sdkt_plugin.backbones.hf_text._MIDDLE_WEIGHT", 2.0)
    encoder = model.load(tmp_path / "intents.sdkt").encoder
    items = torch.stack([encoder.modality.read(text) for text in texts])
    torch.testing.assert_close(encoder.embed(items), torch.stack(wanted))
    assert encoder.name == "hf:mpnet+middle"
    assert encoder.comes_from("hf:mpnet")
    assert not encoder.comes_from("hf:mpnet+patches")


def test_a_model_gets_the_prefix_that_it_needs(sentence_model, plain_bert):
    mean = {"pooling_mode": "mean"}
    prompted = sentence_model(mean, prompts={"q": "query: "}, default_prompt_name="q")
    wanted = embed(plain_bert, ["query: w1"])
    torch.testing.assert_close(embed(prompted, ["w1"]), wanted)
    torch.testing.assert_close(embed(sentence_model(mean, name="e5-small-v2"), ["w1"]), wanted)
    assert opened(prompted, text_prefix="")[0].read("w1")[:4].tolist() == [2, 8, 3, -1]


def test_what_is_not_supported_is_refused(sentence_model):
    dense = sentence_model({"pooling_mode": "mean"}, ("Transformer", "Pooling", "Dense"))
    with pytest.raises(SdktError, match=r"not supported \(its steps are .*Dense"):
        opened(dense)
    with pytest.raises(SdktError, match="its pooling is weightedmean"):
        opened(sentence_model({"pooling_mode": "weightedmean"}, name="weighted"))
    wordless = sentence_model({"pooling_mode": "mean"}, name="wordless")
    for file in (*wordless.glob("tokenizer*"), wordless / "vocab.txt"):
        file.unlink()
    with pytest.raises(SdktError, match="tokenizer"):
        opened(wordless)
    with pytest.raises(SdktError, match=r"^texts need a pretrained sentence encoder"):
        list(read_examples(TextModality(), [Example("w1")]))


def test_long_texts_are_cut_with_one_counted_warning(plain_bert, by_the_onnx_recipe):
    modality, _ = opened(plain_bert, max_tokens=8)
    texts = [" ".join(WORDS[:count]) for count in (6, 7, 30)]
    examples = [Example(text, name=f"text {n}") for n, text in enumerate(texts)]
    with pytest.warns(SdktWarning, match="of 2 texts, such as text 1, only the first 8 tokens"):
        items = [reading.item for _, reading in read_examples(modality, examples)]
    for text, item in zip(texts, items, strict=True):
        assert item.tolist() == [2, *range(7, 13), 3, *[-1] * 8]
        assert torch.equal(by_the_onnx_recipe(modality, text), item)


def test_texts_that_differ_in_case_and_spacing_are_copies(plain_bert):
    modality, _ = opened(plain_bert)
    readings = list(modality.read_many(["w1 w2", "w2 w1", "W1\r\nw2 ", "w1 \ud83d"], traced=True))
    assert modality.find_copies([], [each.trace for each in readings], None) == [(0, 2)]
    assert modality.show("w1\r\nw2").text == "w1\nw2"


@pytest.mark.parametrize("finetune", ["frozen", "projection", "full"])
def test_a_run_trains_and_opens_without_the_model_or_its_tokenizer(plain_bert, tmp_path, finetune):
    folder = shutil.copytree(plain_bert, tmp_path / "gone")
    before = embed(folder, ["w1 w2"])
    config = configure(
        method="protonet",
        dataset=write_intents(tmp_path / "intents.csv"),
        text_column="text",
        label_column="intent",
        backbone=f"hf:{folder}",
        finetune=finetune,
        episodes=4,
        **({} if finetune == "frozen" else {"steps": 3, "val_episodes": 2, "lr": 0.01}),
    )
    result = run(config, tmp_path / "run")
    assert result.accuracy > 0.7
    shutil.rmtree(folder)
    stored = load_run(result.run_dir)
    backbone = stored.method.backbone
    item = stored.modality.for_backbone(backbone).read("w1 w2")
    assert torch.allclose(backbone.trunk_features(item[None]), before) == (finetune != "full")


def test_a_model_opens_without_its_encoder_or_its_tokenizer(plain_bert, tmp_path):
    folder = shutil.copytree(plain_bert, tmp_path / "gone")
    table = write_intents(tmp_path / "intents.csv")
    columns = {"text_column": "text", "label_column": "intent"}
    fitted = model.fit(table, f"hf:{folder}", settings=columns).model
    model.save(fitted, tmp_path / "intents.sdkt")
    shutil.rmtree(folder)
    (before,) = fitted.predict("w3 w3 w35")
    (after,) = model.load(tmp_path / "intents.sdkt").predict("w3 w3 w35")
    assert (after.label, after.probability) == ("intent 3", before.probability)
    assert len(list(fitted.predict(np.array(["w1", "w2"])))) == 2
    assert after.top.display.text.startswith("w3 w3")


def test_a_run_finds_the_features_of_a_fit_in_the_cache(plain_bert, tmp_path, monkeypatch):
    table = write_intents(tmp_path / "intents.csv")
    columns = {"text_column": "text", "label_column": "intent"}
    model.fit(table, f"hf:{plain_bert}", settings=columns)
    batch_sizes = []
    embed_texts = SentenceEncoder.trunk_features

    def counting(backbone, inputs):
        batch_sizes.append(len(inputs))
        return embed_texts(backbone, inputs)

    monkeypatch.setattr(SentenceEncoder, "trunk_features", counting)
    keys = {"method": "protonet", "backbone": f"hf:{plain_bert}", "episodes": 4}
    run(configure(dataset=table, **keys, **columns), tmp_path)
    assert set(batch_sizes) == {1}  # Only the probes that find the number of features.


def test_an_exported_graph_reads_only_as_far_as_the_longest_text(plain_bert):
    _, backbone = opened(plain_bert)
    ids = torch.full((2, backbone.tokenizer.length), -1, dtype=torch.int32)
    ids[0, :3] = ids[1, :5] = 5
    graph = torch.export.export(backbone, (ids,)).module()
    flops = []
    for given in (ids, ids.clamp_min(5)):
        with FlopCounterMode(display=False) as counter:
            found = graph(given)
        flops.append(counter.get_total_flops())
        torch.testing.assert_close(found, backbone(given))
    assert flops[0] <= flops[1] * 5 / ids.shape[1] < flops[1]
