/* Takes up a file as a residual and as an optimizer's state, for a model of 40 zeros named "w". */
#include "pipelines/rounds/state/residual.h"
#include "pipelines/rounds/step/optimizer_state.h"
#include "tests/fuzz/fuzz.h"

static void take_as_residual(const fx_model *old, const fx_model *model)
{
    fx_arena arena = {0};
    fx_pipeline pipeline;
    fx_residual_request request = {
        .model = model, .input = model, .old = old, .pipeline = &pipeline};
    fx_residual *residual;
    fx_error err = {0};
    promise(fx_pipeline_parse(&pipeline, "zstd", &arena, &err) == FX_OK);
    promise(fx_outfile_new(&request.out, "/dev/null", (fx_outfile_options){.seeks = true}, &err) ==
            FX_OK);
    fuzz_accepts(fx_residual_new(&residual, &request, fuzz_options()->ctx, &err), &err);
    fx_residual_free(residual);
    fx_outfile_free(request.out);
    fx_arena_release(&arena);
}

static void take_as_optimizer_state(const fx_model *old, fx_model *model)
{
    fx_optimizer_state state = {.old = old, .base_file = model};
    fx_server_step_request request = {
        .optimizer = fx_optimizer_find("adam"), .aggregate = model, .base = model};
    fx_error err = {0};
    fuzz_accepts(fx_optimizer_state_resume(&state, &request, fuzz_options()->ctx, &err), &err);
    fx_optimizer_state_release(&state);
}

void fuzz_take_up_state(const fx_model *old)
{
    static const float zeros[40];
    fx_model *model = fuzz_model_over((fx_span){(const uint8_t *)zeros, sizeof zeros});
    fx_tensor w = {.name = "w", .dtype = FX_F32, .rank = 1, .shape = &(uint64_t){FX_COUNT(zeros)}};
    fx_error err = {0};
    promise(fx_model_add(model, &w, &err) == FX_OK && fx_model_index_names(model, &err) == FX_OK);
    if (fx_model_find(old, "after/w"))
        take_as_residual(old, model);
    if (fx_model_find(old, "trail"))
        take_as_optimizer_state(old, model);
    fx_model_free(model);
}
