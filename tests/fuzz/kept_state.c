/* Takes up a file as a state of each kind, for a model of 40 zeros named "w", and steps from it. */
#include "pipelines/model_file.h"
#include "pipelines/rounds/state/state.h"
#include "tests/fuzz/fuzz.h"

/* Whatever was taken up is written so that it is read again, with the same record. */
static void write_and_read(const fx_state *state)
{
    fx_buf bytes = {0};
    fx_pipeline plain = fx_pipeline_lossless(false);
    fx_state_target target = {fx_proto_writer_into(&bytes), .pipeline = &plain};
    fx_error err = {0};
    if (fuzz_accepts(fx_state_write(state, &target, fuzz_options()->ctx, &err), &err)) {
        fx_model *file = fuzz_model_over(fx_buf_span(&bytes));
        fx_state again;
        promise(fx_format_pbuf.read(file, fuzz_options(), &err) == FX_OK);
        promise(fx_model_index_names(file, &err) == FX_OK);
        promise(fx_state_open(&again, file, state->record.kind, &err) == FX_OK);
        promise(again.record.step == state->record.step && again.record.base == state->record.base);
        fx_state_release(&again);
        fx_model_free(file);
    }
    fx_buf_release(&bytes);
}

static void take_as(const char *kind, const fx_model *old, const fx_model *model)
{
    fx_state last, next = {.record = {kind, .has_round = true, .round = 1, .inputs = 1}};
    fx_error err = {0};
    fx_status st = fx_state_open(&last, old, kind, &err);
    if (st == FX_OK)
        st = fx_state_follow(&next, &last, fuzz_options()->ctx, &err);
    for (fx_part p = 0; st == FX_OK && p < FX_PARTS; p++)
        st = fx_state_check_part(next.before[p], model, &err);
    if (fuzz_accepts(st, &err))
        write_and_read(&last);
    fx_state_release(&last);
}

void fuzz_take_up_state(const fx_model *old)
{
    static const float zeros[40];
    fx_model *model = fuzz_model_over((fx_span){(const uint8_t *)zeros, sizeof zeros});
    fx_tensor w = {.name = "w", .dtype = FX_F32, .rank = 1, .shape = &(uint64_t){FX_COUNT(zeros)}};
    fx_error err = {0};
    promise(fx_model_add(model, &w, &err) == FX_OK && fx_model_index_names(model, &err) == FX_OK);
    take_as(FX_KIND_SENDER, old, model);
    take_as("adam", old, model);
    fx_model_free(model);
}
