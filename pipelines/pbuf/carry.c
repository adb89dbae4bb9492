/* Decides, tensor by tensor, whether a lossy stage's stored bytes can be kept, and keeps them. */
#include "pipelines/pbuf/carry.h"

#include <math.h>
#include <stdlib.h>

#include "core/model/ties.h"
#include "core/model/view.h"
#include "pipelines/coding/grid_forms.h"
#include "pipelines/openfl/codebook.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/packed_tensor.h"

typedef struct {
    const fx_model *file;
    const fx_packed_tensor *packed; /* NULL unless a lossy stage stored the tensor. */
    const fx_tensor *tensor;
    bool is_cast, is_renamed;
} origin;

static origin origin_of(const fx_model *model, const fx_tensor *tensor)
{
    origin from = {.file = model};
    const char *name = tensor->name;
    from.is_cast = fx_view_trace(&from.file, &tensor);
    from.is_renamed = !fx_streq(name, tensor->name);
    from.tensor = tensor;
    if (!fx_packing_of(from.file))
        return from;
    const fx_packed_tensor *packed = tensor->detail;
    from.is_renamed |= packed->envelope.is_tied; /* Its chunks were made under another name. */
    if ((packed->stage ? packed->stage : packed->recipe->pipeline.steps[0].stage)->lossy)
        from.packed = packed;
    return from;
}

static bool records_a_setting(const fx_step *step)
{
    for (size_t i = 0; i < step->stage->setting_count; i++)
        if (step->stage->settings[i].recorded && step->values[i].given)
            return true;
    return false;
}

/* EDEN does not store its threshold, but the tensors that it left plain show it. */
static void keep_plain_tensors(fx_step *step, const fx_model *file)
{
    const fx_value *threshold = fx_step_value(step, "dim_threshold");
    if (!threshold || threshold->given)
        return;
    double least = 0;
    for (const fx_tensor *each = file->tensors; each < file->tensors + file->count; each++)
        if (!origin_of(file, each).packed)
            least = fmax(least, (double)each->count + 1);
    step->values[threshold - step->values].number = least;
}

void fx_carry_settings(fx_pipeline *pipeline, const fx_model *model)
{
    if (!model->count || !pipeline->count)
        return;
    const fx_model *file = origin_of(model, model->tensors).file;
    const fx_packing *packing = fx_packing_of(file);
    if (!packing || packing->mixed || !packing->lossy)
        return;
    fx_step *step = &pipeline->steps[0];
    const fx_step *before = &packing->recipe.pipeline.steps[0];
    if (step->stage != before->stage)
        return;
    keep_plain_tensors(step, file);
    if (records_a_setting(step))
        return;
    for (size_t i = 0; i < step->stage->setting_count; i++)
        if (step->stage->settings[i].recorded)
            step->values[i] = before->values[i];
}

static bool same_codec(const fx_step *step, origin from)
{
    if (!from.packed || !from.packed->recipe)
        return false;
    const fx_step *before = &from.packed->recipe->pipeline.steps[0];
    if (step->stage != before->stage)
        return false;
    for (size_t i = 0; i < step->stage->setting_count; i++)
        if (step->stage->settings[i].recorded && step->values[i].number != before->values[i].number)
            return false;
    return true;
}

/* Stored bytes mean the same only against the same tensor of the same base, or against none. */
static bool base_stays(const fx_carry *carry, origin from)
{
    if (!carry->has_base)
        return !fx_is_difference(from.file);
    return carry->keeps_base && !from.is_cast && !from.is_renamed;
}

static bool codec_stays(const fx_carry *carry, origin from)
{
    return same_codec(carry->step, from) && base_stays(carry, from);
}

static fx_status compare_bases(fx_carry *carry, const fx_model *base, const fx_context *ctx,
                               fx_error *err)
{
    const fx_model *file = origin_of(carry->model, carry->model->tensors).file;
    return fx_is_difference(file) ? fx_is_base_of(file, base, &carry->keeps_base, ctx, err) : FX_OK;
}

fx_status fx_carry_for(fx_carry *carry, const fx_model *model, const fx_pipeline *pipeline,
                       const fx_model *base, const fx_context *ctx, fx_error *err)
{
    const fx_step *step = &pipeline->steps[0];
    if (!step->stage->lossy || !model->count)
        return FX_OK;
    *carry = (fx_carry){.model = model, .step = step, .has_base = base};
    if (base)
        FX_TRY(compare_bases(carry, base, ctx, err));
    fx_arena arena = {0};
    size_t *twins = NULL; /* A difference does not code them. */
    fx_status st = base ? fx_ties_find(&twins, model, &arena, err) : FX_OK;
    for (size_t i = 0; st == FX_OK && step->stage->codec && i < model->count; i++) {
        if (fx_first_twin(twins, i) != i)
            continue;
        origin from = origin_of(model, &model->tensors[i]);
        carry->keeps_chunks |= codec_stays(carry, from);
        if (from.packed && (from.is_cast || !codec_stays(carry, from)) &&
            fx_dtype_is_float(model->tensors[i].dtype))
            carry->redone = from.file;
    }
    fx_arena_release(&arena);
    return st;
}

/* A file does not say why quantize kept a chunk exact: the tensor may have been excluded. */
static bool is_exact(const fx_step *step, fx_span stored)
{
    return step->stage == &fx_stage_quantize && stored.size && stored.data[0] == FX_FORM_EXACT;
}

static fx_status encode_exactly(const fx_carry *carry, fx_coding coding, fx_span values,
                                fx_span *stored, fx_error *err)
{
    fx_step step = *carry->step;
    step.values[fx_step_value(&step, "min_size") - step.values].number = INFINITY;
    coding.step = &step;
    coding.version = step.stage->codec->newest_version;
    coding.has_values = true;
    fx_room room = {.capacity = fx_chain_bound(values.size)};
    room.data = fx_scratch_push(coding.scratch, room.capacity);
    if (!room.data)
        return fx_out_of_memory(err);
    FX_TRY(step.stage->codec->forward(&coding, values, &room, err));
    *stored = (fx_span){room.data, room.size};
    return FX_OK;
}

bool fx_carry_keeps(const fx_carry *carry, const fx_tensor *tensor)
{
    return carry->keeps_chunks && codec_stays(carry, origin_of(carry->model, tensor));
}

fx_status fx_carry_chunk(const fx_carry *carry, const fx_chain *chain, fx_coding coding,
                         const fx_chunk *chunk, fx_room *out, fx_error *err)
{
    if (!fx_carry_keeps(carry, chunk->tensor))
        return fx_chain_forward(chain, coding, chunk->values, out, err);

    origin from = origin_of(carry->model, chunk->tensor);
    fx_span stored;
    /* A difference is as sequential as its base, but has one chain for all its tensors. */
    const fx_chain *old_chain = chunk->reader ? fx_packed_chain(fx_view_source(chunk->reader))
                                              : fx_packed_state_of(from.file)->chain;
    FX_TRY(fx_packed_read_first_stage(from.file, from.tensor, old_chain, chunk->index, &stored,
                                      coding.scratch, err));
    if (coding.restored)
        memcpy(coding.restored, chunk->values.data, chunk->values.size);
    if (stored.size == 0 && coding.base)
        return FX_OK;
    if (from.is_cast && !is_exact(carry->step, stored))
        return fx_chain_forward(chain, coding, chunk->values, out, err);
    if (from.is_cast)
        FX_TRY(encode_exactly(carry, coding, chunk->values, &stored, err));
    return fx_chain_forward_rest(chain, coding, stored, out, err);
}

/* No file stores p_sparsity. What was dropped is zero, or under SKC the centroid nearest to it. */
static bool is_sparse_enough(const fx_step *step, const float *values, size_t count)
{
    const fx_value *share = fx_step_value(step, "p_sparsity");
    bool is_stc = step->stage == &fx_stage_stc;
    if (!(is_stc || step->stage->layout->includes == &fx_stage_stc) || !share->given)
        return true;
    float dropped = is_stc ? 0 : INFINITY;
    for (size_t i = 0; i < count; i++)
        if (fabsf(values[i]) < fabsf(dropped))
            dropped = values[i];
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        kept += values[i] != dropped;
    return (double)kept <= ceil((double)count * share->number);
}

static bool layout_stays(const fx_step *step, const fx_packed_tensor *packed,
                         const fx_tensor *tensor)
{
    fx_step shown;
    if (!packed->stage ||
        (packed->stage != step->stage && packed->stage != step->stage->layout->includes) ||
        fx_layout_recognise(packed->record, tensor, &shown, &(fx_error){0}) != FX_OK)
        return false;
    /* A codebook may have fewer entries than were asked for. EDEN's reader needs just its bits. */
    bool has_codebook = step->stage->layout->open == fx_codebook_open;
    for (size_t i = 0; i < shown.stage->setting_count; i++) {
        double asked = step->values[i].number, found = shown.values[i].number;
        if (shown.values[i].given && (has_codebook ? found > asked : found != asked))
            return false;
    }
    return true;
}

static fx_status write_piece(void *user, fx_span piece, fx_error *err)
{
    fx_record_sink *sink = user;
    return sink->write(sink, piece.data, piece.size, err);
}

static fx_status copy_data(const fx_input *input, const fx_record *record, fx_record_sink *sink,
                           fx_error *err)
{
    FX_TRY(fx_input_each_piece(input, record->offset, record->size, write_piece, sink, err));
    return fx_input_check_unchanged(input, err);
}

fx_status fx_carry_record(fx_carry *carry, const fx_tensor *tensor, const float *values,
                          fx_record_sink *sink, bool *carried, fx_error *err)
{
    const fx_step *step = carry->step;
    origin from = step ? origin_of(carry->model, tensor) : (origin){0};
    *carried = false;
    if (!from.packed)
        return FX_OK;
    const fx_layout *layout = step->stage->layout;
    if (layout->includes_up_to && tensor->count < layout->includes_up_to(step))
        return FX_OK; /* It is stored plain, which changes no value. */
    *carried = !from.is_cast && layout_stays(step, from.packed, tensor) &&
               is_sparse_enough(step, values, tensor->count);
    if (!*carried) {
        carry->redone = from.file;
        return FX_OK;
    }
    fx_record record = *from.packed->record;
    record.name = tensor->name;
    record.round = carry->model->round;
    fx_metadata *whole = NULL;
    fx_status st = FX_OK;
    if (record.unread_pairs) {
        st = fx_proto_read_pairs(&from.file->input, &record, tensor->count, &whole, err);
        record.metadata = whole;
    }
    if (st == FX_OK)
        st = sink->begin(sink, &record, err);
    free(whole);
    FX_TRY(st);
    FX_TRY(copy_data(&from.file->input, from.packed->record, sink, err));
    return sink->end(sink, err);
}

void fx_carry_report(const fx_carry *carry, const fx_context *ctx)
{
    if (carry->redone)
        fx_warn(ctx,
                "'%s' is lossy already (%s), and a second lossy pass through '%s' adds to its "
                "error; pack the original model instead, if you have it",
                carry->redone->path, fx_packing_spec(fx_packing_of(carry->redone)).text,
                carry->step->stage->name);
}
