"""Tiny random models that embed or rank, in folders that sentence-transformers saved."""

import functools

import checkpoints
import tokenizers
import torch
import transformers
from folders import new_folder, update_json
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

WORDS = [f"w{number}" for number in range(100)]
MAX_TOKENS = 80
SIZES = {"vocab_size": 120, "hidden_size": 48, "intermediate_size": 72, "num_hidden_layers": 2}


def bert_tokenizer():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    return transformers.BertTokenizer({piece: at for at, piece in enumerate(pieces)}, do_lower_case=False)


def roberta_tokenizer():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *(f"▁{word}" for word in WORDS), "▁", "<mask>"]
    return transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])


def qwen_tokenizer():
    """Like Qwen3-Embedding's, it ends every text with a token, whose state is the embedding."""
    vocab = {piece: at for at, piece in enumerate(["<|endoftext|>", "<unk>", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocab, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <|endoftext|>", special_tokens=[("<|endoftext|>", 0)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<|endoftext|>")


# RoBERTa's first position follows the id of its padding.
ROBERTA = {"num_attention_heads": 1, "max_position_embeddings": MAX_TOKENS + 2, "type_vocab_size": 1}
FAMILIES = {
    "bert": (bert_tokenizer, {"num_attention_heads": 3, "max_position_embeddings": MAX_TOKENS}),
    "xlm-roberta": (roberta_tokenizer, ROBERTA | {"layer_norm_eps": 1e-5}),
    "qwen3": (qwen_tokenizer, {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}),
}


@functools.cache
def plain_folder(family, kind=transformers.AutoModel, **changes):
    """As transformers saves it. Shared by all tests: copy it before changing it."""
    make_tokenizer, settings = FAMILIES[family]
    model = kind.from_config(transformers.AutoConfig.for_model(family, **SIZES | settings | changes))
    with torch.no_grad():
        checkpoints.as_served(checkpoints.randomise(model))
    folder, tokenizer = new_folder(), make_tokenizer()
    tokenizer.model_max_length = MAX_TOKENS
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def ranking_folder(family, num_labels=1):
    return plain_folder(family, transformers.AutoModelForSequenceClassification, num_labels=num_labels)


def embedding_folder(family, pooling="mean", *more_modules, **settings):
    first = [modules.Transformer(str(plain_folder(family))), modules.Pooling(SIZES["hidden_size"], pooling)]
    folder = new_folder()
    SentenceTransformer(modules=[*first, *more_modules], **settings).save(str(folder), create_model_card=False)
    return folder


def qwen_embedding_folder():
    """As it is published: the config names a head that the checkpoint lacks."""
    folder = embedding_folder("qwen3", "lasttoken", modules.Normalize(), prompts={"query": "w1 w2 "})
    update_json(folder / "config.json", architectures=["Qwen3ForCausalLM"])
    return folder
