/* Builds the index of a proto: recognises each record, and checks that they belong together. */
#include "pipelines/pbuf/unpack.h"

#include <inttypes.h>

#include "core/model/ties.h"
#include "pipelines/model_file.h"
#include "pipelines/openfl/layout.h"
#include "pipelines/pbuf/packed_tensor.h"
#include "pipelines/stages/encrypted.h"

typedef struct {
    fx_model *model;
    fx_packing *packing;
    fx_compact_file *compact;
    size_t total;
    bool alone;
    const fx_packed_tensor *previous;
} indexer;

static fx_status read_shape(const fx_record *record, uint64_t *shape, fx_tensor *tensor,
                            fx_error *err)
{
    if (record->metadata_count == 0)
        return fx_reject(err, "it has no metadata, and so no shape");
    tensor->rank = record->metadata[0].int_count;
    for (size_t i = 0; i < tensor->rank && i < FX_MAX_RANK; i++) {
        if (record->metadata[0].ints[i] < 0)
            return fx_reject(err, "its shape has a negative dimension");
        shape[i] = (uint64_t)record->metadata[0].ints[i];
    }
    return fx_tensor_count_values(tensor, err);
}

static bool is_sealed(const fx_packed_tensor *packed)
{
    return packed->envelope.place.total != 0;
}

static fx_status different_files(fx_error *err)
{
    return fx_reject(err, "it and the tensor before it come from different files");
}

static fx_status check_place(const indexer *x, const fx_packed_tensor *packed, fx_error *err)
{
    fx_place place = packed->envelope.place;
    FX_TRY(fx_envelope_check_total(place.total, x->total, err));
    if (place.position != x->model->count)
        return fx_reject(err, "it was written as tensor number %" PRIu64 " and is now number %zu",
                         (uint64_t)place.position + 1, x->model->count + 1);
    if (!fx_envelope_label_holds(&packed->envelope, packed->record))
        return fx_reject(err, "its name or round is not the one that it was written with");
    if (packed->envelope.link != (x->previous ? x->previous->envelope.seal : 0))
        return different_files(err);
    return FX_OK;
}

static fx_status read_compact(indexer *x, fx_packed_tensor *packed, fx_tensor *tensor,
                              fx_error *err)
{
    if (x->alone)
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("in the workspace, '%s model pack' makes a model that OpenFL reads",
                    fx_program()),
            "it is part of a difference or of a model with tied weights, and decodes only with its "
            "file");
    if (x->previous && !x->packing->compact)
        return different_files(err);
    packed->envelope.place = (fx_place){(uint32_t)x->model->count, (uint32_t)x->total};
    FX_TRY(fx_compact_read(x->compact, &packed->envelope, &x->model->input, packed->record, tensor,
                           &x->model->arena, err));
    x->packing->compact = true;
    x->packing->base = x->compact->base;
    return FX_OK;
}

static fx_status read_envelope(indexer *x, fx_packed_tensor *packed, fx_tensor *tensor,
                               fx_error *err)
{
    FX_TRY(fx_envelope_read(&packed->envelope, &x->model->input, packed->record, tensor,
                            &x->model->arena, err));
    if (x->packing->compact)
        return different_files(err);
    return is_sealed(packed) && !x->alone ? check_place(x, packed, err) : FX_OK;
}

static fx_status recognise_envelope(indexer *x, fx_packed_tensor *packed, fx_tensor *tensor,
                                    fx_error *err)
{
    const fx_packed_tensor *previous = x->previous;
    bool is_compact = fx_envelope_version(packed->record) == FX_COMPACT_VERSION;
    FX_TRY((is_compact ? read_compact : read_envelope)(x, packed, tensor, err));
    if (previous && previous->recipe &&
        fx_span_equal(previous->recipe->bytes, packed->envelope.recipe)) {
        packed->recipe = previous->recipe;
        return FX_OK;
    }
    fx_recipe *recipe = FX_NEW(&x->model->arena, fx_recipe, 1);
    packed->recipe = recipe;
    return recipe ? fx_recipe_parse(recipe, packed->envelope.recipe, err) : fx_out_of_memory(err);
}

static bool same_stages(const fx_pipeline *a, const fx_pipeline *b)
{
    for (size_t i = 0; i < a->count && i < b->count; i++)
        if (a->steps[i].stage != b->steps[i].stage)
            return false;
    return a->count == b->count;
}

static bool includes(const fx_stage *stage, const fx_stage *other)
{
    return stage->layout && stage->layout->includes == other;
}

/* Folds one more tensor's pipeline into what is known of the model's. */
static void summarise(fx_packing *packing, const fx_recipe *seen)
{
    fx_step *known = &packing->recipe.pipeline.steps[0];
    const fx_step *step = &seen->pipeline.steps[0];
    bool first = packing->recipe.pipeline.count == 0;
    packing->lossy |= fx_pipeline_is_lossy(&seen->pipeline);
    packing->encrypted = (first || packing->encrypted) && fx_pipeline_encrypts(&seen->pipeline);

    if (first || includes(step->stage, known->stage)) {
        packing->recipe = *seen;
    } else if (!same_stages(&packing->recipe.pipeline, &seen->pipeline)) {
        packing->mixed |= !includes(known->stage, step->stage);
    } else if (step->stage->layout) {
        /* A small tensor shows less of a setting, such as the number of clusters. */
        for (size_t i = 0; i < FX_MAX_SETTINGS; i++)
            if (step->values[i].given &&
                (!known->values[i].given || step->values[i].number > known->values[i].number))
                known->values[i] = step->values[i];
    }
}

static fx_status add_record(indexer *x, fx_packed_tensor *packed, fx_error *err)
{
    const fx_record *record = packed->record;
    uint64_t shape[FX_MAX_RANK] = {0};
    fx_tensor tensor = {.name = record->name,
                        .dtype = FX_F32,
                        .shape = shape,
                        .offset = record->offset,
                        .stored_size = record->size,
                        .detail = packed};
    FX_TRY(read_shape(record, shape, &tensor, err));

    if (fx_envelope_matches(record)) {
        FX_TRY(recognise_envelope(x, packed, &tensor, err));
        summarise(x->packing, packed->recipe);
        x->packing->travelled |= !is_sealed(packed);
    } else {
        fx_recipe seen = {.pipeline.count = 1};
        FX_TRY(fx_layout_recognise(record, &tensor, &seen.pipeline.steps[0], err));
        packed->stage = seen.pipeline.steps[0].stage;
        summarise(x->packing, &seen);
    }

    /* A seal is only a checksum. Under encryption this is what stops a deliberate splice: the
     * recipe holds the file's own key. */
    const fx_packed_tensor *previous = x->previous;
    if (previous && (is_sealed(previous) || is_sealed(packed)) &&
        (is_sealed(previous) != is_sealed(packed) || previous->recipe != packed->recipe))
        return different_files(err);
    x->packing->sealed = is_sealed(packed) && !x->alone;
    x->previous = packed;
    return fx_model_add(x->model, &tensor, err);
}

/* A twin reads the chunks of its first, with the position and the counterpart of that. */
static fx_status join_twins(fx_model *model, fx_packed_tensor *packed, fx_error *err)
{
    for (size_t i = 0; i < model->count; i++) {
        fx_envelope *own = &packed[i].envelope;
        if (!own->is_tied)
            continue;
        const fx_envelope *first = &packed[own->twin].envelope;
        const fx_tensor *a = &model->tensors[i], *b = &model->tensors[own->twin];
        if (a->dtype != b->dtype || !fx_tensor_same_shape(a, b))
            return fx_reject(err, "tensor '%s' is tied to '%s', which has another dtype or shape",
                             a->name, b->name);
        own->place = first->place;
        own->against_base = first->against_base;
        own->chunks = first->chunks;
        own->chunk_count = first->chunk_count;
        FX_TRY(fx_model_tie(model, i, own->twin, err));
    }
    return FX_OK;
}

/* As in OpenFL's Python dict: the last tensor of a name, in the place of the first. */
static fx_status drop_repeats(fx_model *model, const fx_context *ctx, fx_error *err)
{
    const char *repeated;
    FX_TRY(fx_model_sort_names(model, &repeated, err));
    if (!repeated)
        return FX_OK;
    for (size_t i = 0, end = 1; i < model->count; i = end++) {
        fx_tensor *first = &model->tensors[model->by_name[i] - model->tensors];
        for (; end < model->count && fx_streq(model->by_name[end]->name, first->name); end++) {
            *first = *model->by_name[end];
            model->tensors[model->by_name[end] - model->tensors].detail = NULL;
        }
        if (end - i > 1)
            FX_TRY(fx_warn_or_reject(ctx, err,
                                     "'%s' repeats the name '%s' %zu times; only the last counts",
                                     model->path, first->name, end - i));
    }
    size_t kept = 0;
    for (size_t i = 0; i < model->count; i++)
        if (model->tensors[i].detail)
            model->tensors[kept++] = model->tensors[i];
    model->count = kept;
    return FX_OK;
}

static fx_status take_round(fx_model *model, const fx_record *records, size_t count,
                            const fx_context *ctx, fx_error *err)
{
    const fx_record *oldest = records, *newest = records;
    for (size_t i = 1; i < count; i++) {
        oldest = records[i].round < oldest->round ? &records[i] : oldest;
        newest = records[i].round > newest->round ? &records[i] : newest;
    }
    model->has_round = count > 0;
    model->round = count ? newest->round : 0;
    if (oldest == newest)
        return FX_OK;
    return fx_warn_or_reject(
        ctx, err, "'%s' has mixed round numbers, which OpenFL refuses: %d in '%s', %d in '%s'",
        model->path, oldest->round, oldest->name, newest->round, newest->name);
}

fx_status fx_unpack(fx_model *model, const fx_record *records, size_t count, bool alone,
                    const fx_read_options *options, fx_error *err)
{
    fx_packed_state *state = FX_NEW(&model->arena, fx_packed_state, 1);
    fx_packed_tensor *packed = FX_NEW(&model->arena, fx_packed_tensor, count);
    if (!state || !packed)
        return fx_out_of_memory(err);
    model->class = &fx_packed_model;
    model->state = state;

    indexer x = {.model = model,
                 .packing = &state->packing,
                 .compact = &state->compact,
                 .total = count,
                 .alone = alone};
    for (size_t i = 0; i < count; i++) {
        packed[i].record = &records[i];
        fx_status st = add_record(&x, &packed[i], err);
        FX_TRY(alone ? st
                     : fx_wrap(err, st, "tensor '%s' at byte %" PRIu64, records[i].name,
                               records[i].offset));
    }
    FX_TRY(join_twins(model, packed, err));
    FX_TRY(fx_check_secrecy(options, state->packing.encrypted, err));
    state->env = (fx_codec_env){options->keys, options->ctx, .whole_file = state->packing.sealed};
    /* fx repeats no name. A tensor that another hid would never be read, and so never checked. */
    FX_TRY(state->packing.sealed ? fx_model_index_names(model, err)
                                 : drop_repeats(model, options->ctx, err));
    return take_round(model, records, count, options->ctx, err);
}

const fx_packing *fx_packing_of(const fx_model *model)
{
    return model->class == &fx_packed_model ? &fx_packed_state_of(model)->packing : NULL;
}

bool fx_is_encrypted(const fx_model *model)
{
    return fx_packing_of(model) && fx_packing_of(model)->encrypted;
}

fx_cursor fx_stanzas_of(const fx_packing *packing)
{
    if (!packing || !packing->encrypted)
        return (fx_cursor){0};
    return fx_encrypted_stanzas(packing->recipe.headers[packing->recipe.pipeline.count - 1]);
}

fx_line fx_packing_name(const fx_packing *packing)
{
    if (!packing)
        return (fx_line){"none"};
    return packing->mixed ? (fx_line){"mixed"} : fx_pipeline_name(&packing->recipe.pipeline);
}

fx_line fx_packing_spec(const fx_packing *packing)
{
    return packing && !packing->mixed ? fx_pipeline_spec(&packing->recipe.pipeline)
                                      : fx_packing_name(packing);
}

static bool could_write(const fx_pipeline *pipeline, const fx_tensor *tensor)
{
    const fx_packed_tensor *packed = tensor->detail;
    const fx_step *step = &pipeline->steps[0];
    if (packed->recipe)
        return same_stages(pipeline, &packed->recipe->pipeline);
    if (!includes(step->stage, packed->stage))
        return step->stage == packed->stage;
    const fx_layout *layout = step->stage->layout;
    return !layout->includes_up_to || tensor->count <= layout->includes_up_to(step);
}

bool fx_packed_by(const fx_model *model, const fx_pipeline *pipeline)
{
    for (size_t i = 0; i < model->count; i++)
        if (!could_write(pipeline, &model->tensors[i]))
            return false;
    return true;
}
