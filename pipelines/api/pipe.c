/* A pipeline, for callers of the library. Once built it is only read, so threads can share it. */
#include <math.h>
#include <stdlib.h>

#include "core/model/view.h"
#include "pipelines/api/api.h"
#include "pipelines/pbuf/lone_tensor.h"
#include "pipelines/pbuf/unpack.h"
#include "pipelines/stages/secrecy.h"

typedef struct {
    fx_packed packed;
    fx_lone_tensor lone;
} owned_packed;

static fx_status start(fx_pipe **pipe, const fx_options *options, size_t options_size,
                       fx_error *err)
{
    *pipe = calloc(1, sizeof **pipe);
    return *pipe ? fx_caller_init(&(*pipe)->caller, options, options_size, err)
                 : fx_out_of_memory(err);
}

/* Leaves the caller's keyring with all that the pipe encrypts for and decrypts with. */
static fx_status gather_keys(fx_pipe *pipe, fx_error *err)
{
    fx_keyring *keys = &pipe->caller.keys, audience;
    if (!fx_pipeline_encrypts(&pipe->pipeline)) {
        /* It needs no key; one that is at hand lets it go on with an encrypted history. */
        fx_status st = fx_keyring_load(keys, &pipe->caller.ctx, err);
        keys->loaded = true;
        return st == FX_ERR_DATA ? FX_OK : st;
    }
    fx_secrecy_facts facts = {FX_FILE_OF_PARTY, .origin = FX_BY_SPEC, .offered = keys};
    fx_status st = fx_secrecy_decide(&pipe->pipeline, &audience, &facts, &pipe->caller.ctx, err);
    fx_keyring_release(keys);
    *keys = audience;
    return st;
}

static fx_status pin_roster(fx_pipe *pipe, fx_error *err)
{
    pipe->roster = FX_NEW(&pipe->caller.arena, fx_roster, 1);
    if (!pipe->roster)
        return fx_out_of_memory(err);
    return fx_roster_load(pipe->roster, fx_masked_text(&pipe->pipeline, FX_MASKED_ROSTER), err);
}

/* Keys are read now, so that a missing one shows before any training does. */
static fx_status finish(fx_pipe **pipe, fx_status st, fx_error *err)
{
    fx_pipe *self = *pipe;
    if (st == FX_OK)
        st = gather_keys(self, err);
    if (st == FX_OK && fx_pipeline_masks(&self->pipeline))
        st = pin_roster(self, err);
    if (st != FX_OK) {
        fx_pipe_free(self);
        *pipe = NULL;
    }
    return st;
}

fx_status fx_pipe_new_sized(size_t options_size, fx_pipe **pipe, const char *spec,
                            const fx_options *options, fx_error *err)
{
    fx_status st = start(pipe, options, options_size, err);
    if (st == FX_OK)
        st = fx_pipeline_parse(&(*pipe)->pipeline, spec, &(*pipe)->caller.arena, err);
    return finish(pipe, st, err);
}

fx_status fx_pipe_from_words_sized(size_t options_size, fx_pipe **pipe, const char *const *words,
                                   const fx_options *options, fx_error *err)
{
    fx_status st = start(pipe, options, options_size, err);
    if (st == FX_OK)
        st = fx_pipeline_parse_words(&(*pipe)->pipeline, words, &(*pipe)->caller.arena, err);
    return finish(pipe, st, err);
}

bool fx_pipe_is_lossy(const fx_pipe *pipe)
{
    return fx_pipeline_is_lossy(&pipe->pipeline);
}

bool fx_pipe_authenticates(const fx_pipe *pipe)
{
    const fx_keyring *ring = &pipe->caller.keys;
    for (size_t i = 0; i < ring->count; i++)
        if (ring->keys[i]->kind != FX_KEY_SHARED)
            return false;
    return fx_pipeline_encrypts(&pipe->pipeline);
}

fx_status fx_pipe_check_may_read(const fx_pipe *pipe, const fx_model *model, fx_error *err)
{
    if (!fx_is_encrypted(model) || fx_pipeline_encrypts(&pipe->pipeline))
        return FX_OK;
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("add 'encrypted' to the pipeline, or decrypt the model with '%s model pack' and "
                "the pipeline 'zstd'",
                fx_program()),
        "it is encrypted, and the pipeline '%s' would pass its values on in the clear",
        fx_pipeline_name(&pipe->pipeline).text);
}

fx_status fx_pipe_cast(fx_model **view, const fx_pipe *pipe, const fx_model *model, fx_error *err)
{
    FX_TRY(fx_view_new(view, model, err));
    for (size_t i = 0; i < model->count; i++)
        (*view)->tensors[i].dtype =
            fx_pipeline_stored_dtype(&pipe->pipeline, model->tensors[i].dtype);
    fx_view_refuse_overflow(*view);
    return FX_OK;
}

/* True if rounding to float32 moves a value by a good part of the range of them all. */
static bool narrowing_blurs(const fx_tensor *tensor, const uint8_t *values)
{
    enum { FEWEST_STEPS = 16 }; /* Of the rounding error, within the range. */
    double least = INFINITY, greatest = -INFINITY, error = 0;
    for (size_t at = 0; at < fx_tensor_size(tensor); at += sizeof(double)) {
        double value;
        memcpy(&value, values + at, sizeof value);
        if (!isfinite(value))
            continue;
        least = FX_MIN(least, value);
        greatest = FX_MAX(greatest, value);
        error = FX_MAX(error, fabs(value - (float)value));
    }
    return greatest > least && FEWEST_STEPS * error > greatest - least;
}

/* A federation narrows every average in every round, so mere rounding is not worth a warning. */
void fx_pipe_report_casts(const fx_pipe *pipe, const fx_model *view)
{
    const fx_context *ctx = &pipe->caller.ctx;
    bool casts_others = false;
    for (size_t i = 0; i < view->count; i++) {
        const fx_tensor *stored = &view->tensors[i], *given = stored->detail, *first = given;
        const fx_model *source = fx_view_base(view);
        bool is_cast = fx_view_trace(&source, &first);
        const uint8_t *values = is_cast ? NULL : fx_values_in_memory(source, first);
        if (given->dtype != FX_F64)
            casts_others |= stored->dtype != given->dtype;
        else if (stored->dtype == FX_F32 && values && narrowing_blurs(given, values))
            fx_warn(ctx,
                    "tensor '%s' %s: the cast from float64 to float32 erases the differences "
                    "between its values; fx's pipelines keep them unless 'narrow' is set",
                    given->name, fx_tensor_shape_label(given).text);
    }
    if (casts_others)
        fx_view_report_casts(view, ctx);
}

fx_status fx_pipe_forward(const fx_pipe *pipe, const fx_array *array, fx_packed **packed,
                          fx_error *err)
{
    fx_model *model = NULL, *view = NULL;
    *packed = NULL;
    if (fx_pipeline_has_globs(&pipe->pipeline))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "remove it, or use the classes of fx_pipelines.openfl and 'exact_init: true'",
            "'exclude' cannot work here, since a lone tensor has no name");
    owned_packed *owned = calloc(1, sizeof *owned);
    if (!owned)
        return fx_out_of_memory(err);

    fx_status st = fx_model_over_arrays(&model, array, 1, err);
    if (st == FX_OK)
        st = fx_pipe_cast(&view, pipe, model, err);
    if (st == FX_OK)
        st = fx_lone_tensor_pack(&owned->lone, view, &pipe->pipeline, fx_pipe_keys(pipe),
                                 &pipe->caller.ctx, err);
    if (st == FX_OK)
        fx_pipe_report_casts(pipe, view);
    fx_model_free(view);
    fx_model_free(model);

    const fx_lone_tensor *lone = &owned->lone;
    owned->packed = (fx_packed){lone->record.metadata, lone->record.metadata_count, lone->data.data,
                                lone->data.size};
    if (st == FX_OK)
        *packed = &owned->packed;
    else
        fx_packed_free(&owned->packed);
    return st;
}

fx_status fx_pipe_forward_exact(const fx_pipe *pipe, const fx_array *array, fx_packed **packed,
                                fx_error *err)
{
    /* It borrows the keys. */
    fx_pipe exact = {pipe->caller, .pipeline = fx_pipeline_exact(&pipe->pipeline)};
    return fx_pipe_forward(&exact, array, packed, err);
}

static fx_status check_order(const fx_packed *packed, fx_error *err)
{
    for (size_t i = 0; i < packed->metadata_count; i++)
        for (size_t j = 1; j < packed->metadata[i].pair_count; j++)
            if (packed->metadata[i].pairs[j - 1].key >= packed->metadata[i].pairs[j].key)
                return fx_fail(err, FX_ERR_USAGE, "the keys of metadata entry %zu do not ascend",
                               i);
    return FX_OK;
}

fx_status fx_pipe_backward(const fx_pipe *pipe, const fx_packed *packed, fx_array **array,
                           fx_error *err)
{
    fx_record record = {
        .name = "", .metadata = packed->metadata, .metadata_count = packed->metadata_count};
    fx_read_options options = fx_pipe_reading(pipe);
    fx_model *model = NULL;
    *array = NULL;
    /* Whoever reads lone tensors would go on to send them, and those are never masked. */
    FX_TRY(fx_pipeline_refuse_masked(&pipe->pipeline, err));
    FX_TRY(check_order(packed, err));

    fx_status st =
        fx_lone_tensor_open(&model, record, (fx_span){packed->data, packed->size}, &options, err);
    if (st == FX_OK)
        st = fx_pipe_check_may_read(pipe, model, err);
    if (st == FX_OK)
        st = fx_array_read(array, model, model->tensors, model->tensors->dtype, options.ctx, err);
    fx_model_free(model);
    return st;
}

void fx_packed_free(fx_packed *packed)
{
    if (packed)
        fx_lone_tensor_release(&((owned_packed *)packed)->lone);
    free(packed);
}

void fx_pipe_free(fx_pipe *pipe)
{
    if (!pipe || pipe->sharers--)
        return;
    if (pipe->lender)
        fx_pipe_free(pipe->lender);
    else
        fx_caller_release(&pipe->caller);
    free(pipe);
}
