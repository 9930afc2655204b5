heddle_layer(llm
  SOURCES
    batch.cpp chat_template.cpp config.cpp kv_cache.cpp load.cpp model.cpp packet.cpp rope.cpp
    generation_settings.cpp lora.cpp unicode.cpp weight_watch.cpp
    engine/answer.cpp engine/engine.cpp engine/limits.cpp engine/pages.cpp engine/runner.cpp
    engine/sampler.cpp engine/scheduler.cpp engine/sequence.cpp engine/stop_strings.cpp
    finetune/conversation.cpp finetune/data_file.cpp finetune/encoder.cpp finetune/fingerprint.cpp
    finetune/learner.cpp finetune/log.cpp finetune/out_folder.cpp finetune/plan.cpp
    finetune/plot.cpp finetune/rows.cpp finetune/run.cpp finetune/settings.cpp
    families/family.cpp families/gpt2.cpp families/llama.cpp families/mistral.cpp
    families/qwen.cpp families/qwen3_5.cpp families/qwen3_moe.cpp
    parts/attention.cpp parts/decoder.cpp parts/delta_net.cpp parts/image_processor.cpp
    parts/vision_tower.cpp

    adapters/bank.cpp adapters/load.cpp adapters/pattern.cpp adapters/places.cpp
    adapters/save.cpp adapters/settings.cpp adapters/stored.cpp

    grammar/automaton.cpp grammar/formats.cpp grammar/grammar.cpp grammar/graph.cpp
    grammar/json_syntax.cpp grammar/matcher.cpp grammar/numbers.cpp grammar/pattern.cpp
    grammar/schema.cpp grammar/schema_document.cpp grammar/token_table.cpp
    jinja/clock.cpp jinja/context.cpp jinja/expression_parser.cpp jinja/filters.cpp jinja/globals.cpp
    jinja/interpreter.cpp jinja/lexer.cpp jinja/methods.cpp jinja/operators.cpp jinja/parser.cpp
    jinja/predicates.cpp jinja/printing.cpp jinja/scoping.cpp jinja/strings.cpp jinja/value.cpp
    reply/calls.cpp reply/constraints.cpp reply/format.cpp reply/parameters.cpp reply/parser.cpp
    reply/spelled_tools.cpp
    tokenizer/added_tokens.cpp tokenizer/bpe.cpp tokenizer/byte_level.cpp tokenizer/decoders.cpp
    tokenizer/gguf.cpp tokenizer/gguf_export.cpp tokenizer/json_file.cpp tokenizer/json_model.cpp
    tokenizer/json_stages.cpp tokenizer/normalizers.cpp tokenizer/pipeline.cpp
    tokenizer/precompiled.cpp tokenizer/regex.cpp tokenizer/split.cpp tokenizer/stream_decoder.cpp
    tokenizer/tokenizer.cpp tokenizer/unigram.cpp tokenizer/vocabulary.cpp tokenizer/word_piece.cpp

    weights/fill.cpp weights/gguf_model.cpp weights/gguf_names.cpp weights/gguf_pieces.cpp
    weights/gguf_saving.cpp weights/gguf_settings.cpp weights/model_files.cpp weights/stored_weight.cpp
    weights/bitsandbytes.cpp weights/folder_saving.cpp weights/merged.cpp weights/quantizing.cpp
    weights/staging.cpp
    families/deepseek_v4.cpp families/deepseek_v4_names.cpp families/hybrid.cpp
    hybrid/make.cpp hybrid/settings.cpp hybrid/stack.cpp
  USES io nn optim data train
  PRIVATE nlohmann_json::nlohmann_json ${HEDDLE_PCRE2_LIBRARY} ${HEDDLE_UTF8PROC_LIBRARY})
target_include_directories(heddle_llm SYSTEM PRIVATE
  ${HEDDLE_PCRE2_INCLUDE} ${HEDDLE_UTF8PROC_INCLUDE})
