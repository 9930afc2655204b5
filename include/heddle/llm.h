// Language models and their text.
#pragma once

#include <heddle/llm/adapter.h>
#include <heddle/llm/chat_template.h>
#include <heddle/llm/engine.h>
#include <heddle/llm/examples.h>
#include <heddle/llm/finetune.h>
#include <heddle/llm/generation.h>
#include <heddle/llm/grammar.h>
#include <heddle/llm/hybrid.h>
#include <heddle/llm/lora.h>
#include <heddle/llm/model.h>
#include <heddle/llm/reply.h>
#include <heddle/llm/tokenizer.h>
