/* Targets for what people write: plans, SPECs, keys and signatures. */
#include "core/formats/shards/legend.h"
#include "core/keys/minisign.h"
#include "pipelines/rounds/adapters/config.h"
#include "plans/build.h"
#include "plans/check/validate.h"
#include "plans/hash.h"
#include "plans/release.h"
#include "tests/fuzz/fuzz.h"

void fuzz_plan(fx_span input)
{
    fx_arena arena = {0};
    fx_source source = {.path = "/absent/plan/plan.yaml"};
    fx_plan plan = {.release = FX_1_7};
    fx_report report = {0};
    fx_plan_pipeline built;
    fx_label hash;
    fx_error err = {0};

    if (fuzz_accepts(fx_source_decode(&source, input, &arena, &plan.failed_at, &err), &err)) {
        promise(fx_validate_source(&report, &source, &err) == FX_OK);
        if (fuzz_accepts(fx_plan_parse(&plan, &source, &err), &err)) {
            fuzz_accepts(fx_plan_hash(&plan, &hash, &err), &err);
            fuzz_accepts(fx_plan_build(&plan, &built, &(fx_context){0}, &err), &err);
        }
    }
    fx_report_release(&report);
    fx_plan_release(&plan);
    fx_arena_release(&arena);
}

void fuzz_requirements(fx_span input)
{
    fx_arena arena = {0};
    const char *text = fx_arena_copy(&arena, input.data, input.size);
    promise(text);
    fx_span version = fx_requirements_pin(text);
    promise(version.size <= strcspn((const char *)version.data, "\n"));
    fx_arena_release(&arena);
}

void fuzz_legend(fx_span input)
{
    static const char *const files[] = {"config.json", "vocab.txt", "vocab.json", "tokenizer.json",
                                        "tokenizer_config.json"};
    for (size_t i = 0; i < FX_COUNT(files); i++) {
        fx_legend legend = {0};
        fx_buf text = {0};
        fx_error err = {0};
        fx_buf_append(&text, input.data, input.size);
        fx_legend_kind kind = i ? FX_LEGEND_TOKENS : FX_LEGEND_LABELS;
        fuzz_accepts(fx_legend_take(&legend, kind, files[i], &text, &err), &err);
        fx_buf_release(&text);
        fx_legend_release(&legend);
    }
}

/* A config that is restated must say what it was told to. */
void fuzz_adapter_config(fx_span input)
{
    fx_adapter_config config = {.path = "adapter_config.json"};
    fx_adapter_scaling said[] = {{.name = "layers.0.q"}, {.name = "q"}};
    fx_error err = {0};
    if (fuzz_accepts(fx_adapter_config_parse(&config, input, &err), &err) &&
        fuzz_accepts(fx_adapter_config_look_up(&config, said, FX_COUNT(said), &err), &err)) {
        const fx_adapter_scaling told[] = {{said[0].name, 16, 2}, {said[1].name, 4, 0.5}};
        promise(fx_adapter_config_restate(&config, told, FX_COUNT(told), &err) == FX_OK);
        promise(fx_adapter_config_look_up(&config, said, FX_COUNT(said), &err) == FX_OK);
        for (size_t i = 0; i < FX_COUNT(told); i++)
            promise(said[i].rank == told[i].rank && said[i].scale == told[i].scale);
    }
    json_decref(config.root);
}

/* What parses must print as a SPEC that means the same. */
void fuzz_spec(fx_span input)
{
    fx_arena arena = {0};
    fx_pipeline pipeline, again;
    fx_error err = {0};
    const char *spec = fx_arena_copy(&arena, input.data, input.size);
    promise(spec);
    if (fuzz_accepts(fx_pipeline_parse(&pipeline, spec, &arena, &err), &err)) {
        fx_line printed = fx_pipeline_spec(&pipeline);
        promise(fx_pipeline_parse(&again, printed.text, &arena, &err) == FX_OK);
        promise(fx_streq(printed.text, fx_pipeline_spec(&again).text));
    }
    fx_arena_release(&arena);
}

void fuzz_key(fx_span input)
{
    fx_key *key = NULL;
    fx_error err = {0};
    fuzz_accepts(fx_key_parse(&key, input, &err), &err);
    fx_key_free(key);

    fx_signature signature;
    err = (fx_error){0};
    fuzz_accepts(fx_minisign_parse_signature(&signature, input, &err), &err);
}
