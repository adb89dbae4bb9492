/* Shows the parts of a state as one model, and packs that. */
#include "core/base/limits.h"
#include "core/model/metadata.h"
#include "core/model/ties.h"
#include "pipelines/rounds/state/layout.h"

/* The `detail` of each tensor but the texts, which lie in the model's input. */
typedef struct {
    const fx_model *part;
    const fx_tensor *tensor;
} origin;

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const origin *from = reader->tensor->detail;
    return from ? fx_reader_pass_on(reader, from->part, from->tensor, err)
                : fx_reader_open_plain(reader, err);
}

static const fx_model_class contents_class = {.open = open_reader, .is_derived = true};

/* A first step has no `before`, and is held to the limits that the second would meet. */
static fx_status check_limits(const fx_state *state, fx_error *err)
{
    size_t count = 1;
    for (fx_part p = 0; p < FX_PARTS; p++) {
        const fx_model *part = state->after[p] ? state->after[p] : state->before[p];
        size_t longest = FX_MAX_NAME - strlen(fx_current_layout.before[p]);
        count += part ? part->count * (p == FX_PART_BASE ? 1 : 2) : 0;
        for (size_t i = 0; part && i < part->count; i++)
            if (strlen(part->tensors[i].name) > longest)
                return fx_fail_with_hint(
                    err, FX_ERR_DATA, "give the tensor a shorter name",
                    "a state holds names of up to %zu bytes, and '%.40s...' is longer", longest,
                    part->tensors[i].name);
    }
    if (count <= FX_MAX_TENSORS)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, "split the model, and keep a state for each piece",
                             "a state holds up to %d tensors, and this model's would need %zu",
                             FX_MAX_TENSORS, count);
}

static fx_status add_part(fx_model *contents, const fx_model *part, const char *prefix,
                          fx_error *err)
{
    size_t *twins = NULL, start = contents->count;
    if (part)
        FX_TRY(fx_ties_find(&twins, part, &contents->arena, err));
    for (size_t i = 0; part && i < part->count; i++) {
        origin from = {part, &part->tensors[i]};
        size_t first = fx_first_twin(twins, i);
        fx_tensor tensor = *from.tensor;
        tensor.name = fx_arena_printf(&contents->arena, "%s%s", prefix, tensor.name);
        tensor.detail = first == i ? fx_arena_copy(&contents->arena, &from, sizeof from)
                                   : contents->tensors[start + first].detail;
        if (!tensor.name || !tensor.detail)
            return fx_out_of_memory(err);
        FX_TRY(fx_model_add(contents, &tensor, err));
    }
    return FX_OK;
}

static fx_status add_texts(fx_model *contents, const fx_state *state, fx_error *err)
{
    const fx_model *base = state->after[FX_PART_BASE];
    const char *map = base ? fx_metadata_get(base, FX_METADATA_MAP) : NULL;
    uint64_t subject_size = state->subject.size, map_size = map ? strlen(map) : 0;
    uint8_t *texts = FX_NEW(&contents->arena, uint8_t, subject_size + map_size + 1);
    if (!texts)
        return fx_out_of_memory(err);
    if (subject_size)
        memcpy(texts, state->subject.data, subject_size);
    contents->input = fx_input_over((fx_span){texts, subject_size + map_size});
    FX_TRY(fx_model_add(
        contents, &(fx_tensor){FX_SUBJECT_TENSOR, FX_U8, 1, &subject_size, .offset = 0}, err));
    if (!map)
        return FX_OK;
    memcpy(texts + subject_size, map, map_size + 1);
    return fx_model_add(
        contents, &(fx_tensor){FX_MAP_TENSOR, FX_U8, 1, &map_size, .offset = subject_size}, err);
}

static fx_status lay_out(fx_model *contents, const fx_state *state, bool base_is_last,
                         fx_error *err)
{
    const fx_model *base =
        state->after[FX_PART_BASE] ? state->after[FX_PART_BASE] : state->before[FX_PART_BASE];
    contents->class = &contents_class;
    contents->round = base ? base->round : 0;
    FX_TRY(add_texts(contents, state, err));
    for (fx_part p = 0; p < FX_PARTS; p++) {
        FX_TRY(add_part(contents, state->before[p], fx_current_layout.before[p], err));
        if (p != FX_PART_BASE || !base_is_last)
            FX_TRY(add_part(contents, state->after[p], fx_current_layout.after[p], err));
    }
    return add_part(contents, base_is_last ? base : NULL, fx_current_layout.after[FX_PART_BASE],
                    err);
}

static fx_status pack(fx_state_writer *w, const fx_state *state, size_t awaited,
                      fx_state_target *target, const fx_context *ctx, fx_error *err)
{
    FX_TRY(check_limits(state, err));
    FX_TRY(fx_model_new(&w->contents, "the state", err));
    FX_TRY(lay_out(w->contents, state, w->awaits_base, err));
    FX_TRY(fx_model_tie_by_detail(w->contents, err));
    w->record = fx_state_record_label(&state->record);
    w->options = (fx_pack_options){target->pipeline, target->audience, .compact = true,
                                   .in_haste = true, .subject = fx_span_of(w->record.text)};
    return fx_packer_new(&w->packer, w->contents, awaited, &w->options, &target->proto.sink, ctx,
                         err);
}

fx_status fx_state_write(const fx_state *state, fx_state_target *target, const fx_context *ctx,
                         fx_error *err)
{
    fx_state_writer writer = {0};
    fx_status st = pack(&writer, state, 0, target, ctx, err);
    fx_state_writer_release(&writer);
    return st;
}

fx_status fx_state_writer_init(fx_state_writer *writer, const fx_state *state,
                               fx_state_target *target, const fx_context *ctx, fx_error *err)
{
    const fx_model *residual = state->after[FX_PART_RESIDUAL];
    size_t awaited = (residual ? residual->count : 0) +
                     (writer->awaits_base ? state->after[FX_PART_BASE]->count : 0);
    return pack(writer, state, awaited, target, ctx, err);
}

void fx_state_writer_release(fx_state_writer *writer)
{
    fx_packer_free(writer->packer);
    fx_model_free(writer->contents);
}
