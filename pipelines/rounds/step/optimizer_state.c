/* Reads and writes an optimizer's state, and decides which of its halves a step starts from. */
#include "pipelines/rounds/step/optimizer_state.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/measure/fingerprint.h"
#include "core/model/view.h"
#include "pipelines/pbuf/difference.h"

#define SUBJECT_START "optimizer 1 "

typedef enum { BEFORE, AFTER, HALVES } half;
static const char *const prefixes[HALVES][FX_MAX_MOMENTS] = {{"before/m/", "before/v/"},
                                                             {"after/m/", "after/v/"}};
static const char trail_name[] = "trail";

static fx_label subject_of(const char *optimizer, fx_step_record r)
{
    return fx_label_printf(SUBJECT_START "%s %" PRIu32 " %016" PRIx64 " %016" PRIx64 " %d %s",
                           optimizer, r.number, r.base, r.sites, r.round,
                           r.is_lossy ? "lossy" : "exact");
}

/* It is a subject if writing what was read gives the same text. */
static const fx_optimizer *parse_subject(fx_span subject, fx_step_record *record)
{
    for (const fx_optimizer *row = fx_optimizers; subject.size && row->name; row++) {
        fx_label text = fx_label_printf("%.*s", (int)subject.size, (const char *)subject.data);
        fx_label start = fx_label_printf(SUBJECT_START "%s ", row->name);
        if (!fx_starts_with(text.text, start.text))
            continue;
        char *rest = text.text + strlen(start.text);
        record->number = (uint32_t)strtoul(rest, &rest, 10);
        record->base = strtoull(rest, &rest, 16);
        record->sites = strtoull(rest, &rest, 16);
        record->round = (int32_t)strtol(rest, &rest, 10);
        record->is_lossy = fx_streq(rest, " lossy");
        if (fx_span_equal(subject, fx_span_of(subject_of(row->name, *record).text)))
            return row;
    }
    return NULL;
}

static fx_status read_record(const fx_model *old, const fx_optimizer *wanted,
                             fx_step_record *record, fx_error *err)
{
    fx_span subject;
    FX_TRY(fx_state_subject(old, &subject, err));
    const fx_optimizer *maker = parse_subject(subject, record);
    if (!maker)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "name a new file, or one that an earlier round kept",
                                 "'%s' is not an optimizer's state", old->path);
    if (maker != wanted)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "go on with that optimizer, or name a new file to start afresh",
            "'%s' is the state of %s, not of %s", old->path, maker->name, wanted->name);
    return FX_OK;
}

static fx_status view_half(fx_optimizer_state *state, half h, fx_server_step_request *request,
                           fx_error *err)
{
    const fx_model *old = state->old;
    for (size_t i = 0; i < FX_MAX_MOMENTS && i < request->optimizer->moments; i++) {
        fx_model_free(state->moments[i]);
        state->moments[i] = NULL;
        FX_TRY(fx_view_new(&state->moments[i], old, err));
        fx_model *view = state->moments[i];
        view->count = 0;
        for (const fx_tensor *tensor = old->tensors; tensor < old->tensors + old->count; tensor++)
            if (fx_starts_with(tensor->name, prefixes[h][i]))
                fx_view_append(view, tensor)->name += strlen(prefixes[h][i]);
        FX_TRY(fx_model_index_names(view, err));
        FX_TRY(fx_check_moment(view, request->aggregate, err));
        request->moments[i] = view;
    }
    return FX_OK;
}

static fx_status keep_trail(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    fx_trail *trail = user;
    if (fx_streq(chunk->tensor->name, trail_name))
        memcpy(trail->values + chunk->index * FX_CHUNK_VALUES, chunk->values.data,
               chunk->values.size);
    return FX_OK;
}

/* Everything is read on the way: a damaged file must not be replaced without a word. */
static fx_status read_trail(const fx_model *old, fx_trail *trail, const fx_context *ctx,
                            fx_error *err)
{
    const fx_tensor *found = fx_model_find(old, trail_name);
    bool fits = found && found->dtype == FX_F64 && found->count == FX_TRAIL_ROWS * trail->count;
    fx_status st = fits ? fx_walk(old, &(fx_visitor){.finish = keep_trail, .user = trail}, ctx, err)
                        : fx_fail(err, FX_ERR_DATA, "'%s' has no sample of its model", old->path);
    if (st == FX_ERR_DATA)
        fx_error_hint(err, "restore it, or name a new file to start afresh");
    return st;
}

/* The noise of such a copy may hide which round it is of, so the file must not contradict that. */
static bool may_be_noisy_copy(const fx_model *base, fx_step_record last)
{
    const fx_packing *packing = fx_packing_of(base);
    bool is_lossy = packing && packing->lossy && !fx_is_difference(base);
    bool is_other_round = last.round && base->round && base->round != last.round;
    return (last.is_lossy || is_lossy) && !is_other_round;
}

static fx_status place_base(fx_optimizer_state *state, fx_step_record last, const fx_trail *trail,
                            const fx_context *ctx, fx_error *err)
{
    const char *path = state->old->path;
    const fx_model *base = state->base_file;
    state->is_repeat = fx_trail_repeats(&state->trail, trail);
    state->record.number = last.number + !state->is_repeat;
    if (state->is_repeat)
        return FX_OK;
    if (last.sites && last.sites == state->record.sites)
        return fx_fail_with_hint(err, FX_ERR_DATA, "give the sites' models of the next round",
                                 "'%s' has taken the step for these sites already, and its result "
                                 "replaced '%s'",
                                 path, base->path);
    fx_likeness likeness = fx_trail_continues(&state->trail, trail);
    if (likeness == FX_LIKE ||
        (may_be_noisy_copy(base, last) && fx_trail_resembles(&state->trail, trail)))
        return FX_OK;
    if (likeness == FX_OVERSHOOTS && !ctx->strict) {
        fx_warn(ctx,
                "'%s' may be a round old: '%s' has moved further than a lossy copy of its step "
                "%" PRIu32 " would; check that it is the newest state",
                path, base->path, last.number);
        return FX_OK;
    }
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        "give the base and the state of one round, or name a new file to start afresh",
        "'%s' is the state of another model or round than '%s': it needs the result of its step "
        "%" PRIu32 ", which started from the model %s",
        path, base->path, last.number, fx_checksum_label(last.base).text);
}

fx_status fx_optimizer_state_resume(fx_optimizer_state *state, fx_server_step_request *request,
                                    const fx_context *ctx, fx_error *err)
{
    const fx_model *like = request->aggregate;
    state->record.number = 1;
    FX_TRY(fx_checksum_of(state->base_file, &state->record.base, ctx, err));
    FX_TRY(fx_trail_init(&state->trail, like, &state->arena, err));
    FX_TRY(fx_trail_sample(&state->trail, FX_TRAIL_START, like, request->base, NULL, FX_F64, ctx,
                           err));
    if (!state->old)
        return FX_OK;

    fx_step_record last = {0};
    fx_trail trail;
    FX_TRY(read_record(state->old, request->optimizer, &last, err));
    FX_TRY(view_half(state, AFTER, request, err));
    FX_TRY(fx_trail_init(&trail, like, &state->arena, err));
    FX_TRY(read_trail(state->old, &trail, ctx, err));
    FX_TRY(place_base(state, last, &trail, ctx, err));
    return state->is_repeat ? view_half(state, BEFORE, request, err) : FX_OK;
}

/* The `detail` of a tensor of the new file. With neither a model nor values, it is all zeros. */
typedef struct {
    const fx_model *model;
    const char *name;
    const double *values;
} origin;

typedef struct {
    fx_reader reader;
    fx_reader *source;
} contents_reader;

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    const origin *from = reader->tensor->detail;
    if (from->model)
        return fx_reader_read(((contents_reader *)reader)->source, chunk, values, scratch, err);
    if (from->values)
        memcpy(values, from->values + chunk * FX_CHUNK_VALUES,
               fx_chunk_size(reader->tensor, chunk));
    else
        memset(values, 0, fx_chunk_size(reader->tensor, chunk));
    return FX_OK;
}

static void release_reader(fx_reader *reader)
{
    fx_reader_free(((contents_reader *)reader)->source);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    fx_reader **source = &((contents_reader *)reader)->source;
    const origin *from = reader->tensor->detail;
    reader->read = read_chunk;
    reader->release = release_reader;
    if (!from->model)
        return FX_OK;
    return fx_reader_open_source(reader, source, from->model,
                                 fx_model_find(from->model, from->name), err);
}

static const fx_model_class contents_class = {
    .reader_size = sizeof(contents_reader), .open = open_reader, .is_derived = true};

static fx_status add_tensor(fx_model *contents, const char *prefix, fx_tensor tensor, origin from,
                            fx_error *err)
{
    from.name = tensor.name;
    tensor.name = fx_arena_printf(&contents->arena, "%s%s", prefix, tensor.name);
    tensor.detail = fx_arena_copy(&contents->arena, &from, sizeof from);
    return tensor.name && tensor.detail ? fx_model_add(contents, &tensor, err)
                                        : fx_out_of_memory(err);
}

static fx_status lay_out(fx_model *contents, const fx_trail *trail,
                         const fx_server_step_request *request, const fx_server_step *step,
                         fx_error *err)
{
    contents->class = &contents_class;
    for (half h = BEFORE; h < HALVES; h++) {
        for (size_t i = 0; i < FX_MAX_MOMENTS && i < request->optimizer->moments; i++) {
            const fx_model *like = step->moments[i];
            origin from = {.model = h == BEFORE ? request->moments[i] : like};
            for (size_t t = 0; t < like->count; t++)
                FX_TRY(add_tensor(contents, prefixes[h][i], like->tensors[t], from, err));
        }
    }
    uint64_t shape[] = {FX_TRAIL_ROWS, trail->count};
    fx_tensor sample = {trail_name, FX_F64, 2, shape, .count = shape[0] * shape[1]};
    FX_TRY(add_tensor(contents, "", sample, (origin){.values = trail->values}, err));
    return fx_model_index_names(contents, err);
}

fx_status fx_optimizer_state_write(fx_optimizer_state *state, const fx_server_step_request *request,
                                   const fx_server_step *step, fx_outfile *out,
                                   fx_pack_options options, const fx_context *ctx, fx_error *err)
{
    FX_TRY(fx_trail_sample(&state->trail, FX_TRAIL_END, request->aggregate, step->model,
                           step->is_stepped, state->stored, ctx, err));
    fx_label subject = subject_of(request->optimizer->name, state->record);
    options.subject = fx_span_of(subject.text);
    options.compact = options.packs_anew = true;

    fx_model *contents = NULL;
    fx_proto_writer writer = fx_proto_writer_for(out);
    fx_status st = fx_model_new(&contents, "the optimizer's state", err);
    if (st == FX_OK) {
        contents->round = state->record.round;
        st = lay_out(contents, &state->trail, request, step, err);
    }
    if (st == FX_OK)
        st = fx_pack(contents, &options, &writer.sink, ctx, err);
    fx_model_free(contents);
    return st;
}

void fx_optimizer_state_release(fx_optimizer_state *state)
{
    for (size_t i = 0; i < FX_MAX_MOMENTS; i++)
        fx_model_free(state->moments[i]);
    fx_arena_release(&state->arena);
}
