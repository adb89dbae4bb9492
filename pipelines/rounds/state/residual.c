/* Writes the new file while the pack runs, a chunk as each is lost, so that nothing is spooled. */
#include "pipelines/rounds/state/residual.h"

#include <stdlib.h>

#include "core/measure/fingerprint.h"
#include "core/model/counterpart.h"
#include "core/model/view.h"
#include "pipelines/pbuf/difference.h"

#define SUBJECT_START "residual 1 "

typedef enum { BEFORE, AFTER, HALVES } half;
static const char *const prefixes[HALVES] = {"before/", "after/"};

struct fx_residual {
    const fx_model *model;
    fx_label subject;
    fx_model *layout;         /* The file's index. It cannot be read. */
    fx_model *nothing;        /* Stands for the old file if there is none. */
    fx_model *kept;           /* The old file in that order, or zeros. */
    fx_model *halves[HALVES]; /* Of that, under the model's own names. */
    const fx_model *to_add;   /* One of them. */

    fx_chain *chain;
    fx_buf recipe;
    fx_scratch scratch;
    fx_proto_writer proto;
    fx_compact_writer writer;
};

static fx_status describe_pack(fx_residual *r, const fx_residual_request *request,
                               const fx_context *ctx, fx_error *err)
{
    uint64_t input, base = 0;
    FX_TRY(fx_checksum_of(request->input, &input, ctx, err));
    if (request->base)
        FX_TRY(fx_checksum_of(request->base, &base, ctx, err));
    r->subject =
        fx_label_printf(SUBJECT_START "%s %s %d", fx_checksum_label(input).text,
                        request->base ? fx_checksum_label(base).text : "-", r->model->round);
    return FX_OK;
}

static fx_status lay_out(fx_residual *r, fx_error *err)
{
    FX_TRY(fx_model_new(&r->layout, r->model->path, err));
    r->layout->round = r->model->round;
    for (half h = BEFORE; h < HALVES; h++) {
        for (size_t i = 0; i < r->model->count; i++) {
            fx_tensor tensor = r->model->tensors[i];
            tensor.dtype = FX_F32;
            tensor.name = fx_arena_printf(&r->layout->arena, "%s%s", prefixes[h], tensor.name);
            FX_TRY(tensor.name ? fx_model_add(r->layout, &tensor, err) : fx_out_of_memory(err));
        }
    }
    return FX_OK;
}

static fx_status read_subject(const fx_model *old, fx_span *subject, fx_error *err)
{
    FX_TRY(fx_state_subject(old, subject, err));
    if (fx_span_starts_with(*subject, SUBJECT_START))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, "name a new file, or one that an earlier pack kept",
                             "'%s' is not a residual", old->path);
}

static fx_status check_architecture(const fx_residual *r, const fx_model *old, fx_error *err)
{
    const char *hint = "give each model a residual file of its own";
    for (size_t i = 0; i < r->layout->count; i++) {
        const fx_tensor *wanted = &r->layout->tensors[i], *found = fx_model_find(old, wanted->name);
        if (!found || found->dtype != FX_F32 || !fx_tensor_same_shape(found, wanted))
            return fx_fail_with_hint(
                err, FX_ERR_DATA, hint,
                "'%s' is the residual of another model: it has no tensor '%s' %s", old->path,
                strchr(wanted->name, '/') + 1, fx_tensor_shape_label(wanted).text);
    }
    if (old->count != r->layout->count)
        return fx_fail_with_hint(err, FX_ERR_DATA, hint,
                                 "'%s' is the residual of another model, which has more tensors",
                                 old->path);
    return FX_OK;
}

static fx_status view_half(fx_residual *r, half h, fx_error *err)
{
    FX_TRY(fx_view_new(&r->halves[h], r->kept, err));
    fx_model *view = r->halves[h];
    view->count = 0;
    for (size_t i = 0; i < r->model->count; i++)
        fx_view_append(view, &r->kept->tensors[h * r->model->count + i])->name =
            r->model->tensors[i].name;
    return fx_model_index_names(view, err);
}

static fx_status line_up(fx_residual *r, const fx_model *old, fx_error *err)
{
    if (!old) {
        FX_TRY(fx_model_new(&r->nothing, r->model->path, err));
        FX_TRY(fx_model_index_names(r->nothing, err));
    }
    FX_TRY(fx_counterpart_new(&r->kept, r->layout, old ? old : r->nothing, err));
    FX_TRY(view_half(r, BEFORE, err));
    return view_half(r, AFTER, err);
}

static fx_status start_file(fx_residual *r, const fx_residual_request *request,
                            const fx_context *ctx, fx_error *err)
{
    fx_codec_env env = {request->audience, ctx, .whole_file = true, .model = r->layout};
    FX_TRY(fx_chain_begin(&r->chain, request->pipeline, &env, &r->recipe, err));
    r->proto = fx_proto_writer_for(request->out);
    r->writer = (fx_compact_writer){.model = r->layout,
                                    .chain = r->chain,
                                    .recipe = fx_buf_span(&r->recipe),
                                    .note.subject = fx_span_of(r->subject.text),
                                    .sink = &r->proto.sink};
    return FX_OK;
}

/* `place` is a chunk of the model, and `values` holds a float for each of its values. */
static fx_status write_chunk(fx_residual *r, half h, const fx_chunk *place, const void *values,
                             fx_error *err)
{
    size_t position = h * r->model->count + place->position, size = place->count * sizeof(float);
    fx_chunk chunk = {&r->layout->tensors[position], .position = position, .index = place->index,
                      .last = place->last};
    fx_scratch_rewind_all(&r->scratch);
    fx_room room = {fx_scratch_push(&r->scratch, fx_chain_bound(size)), 0, fx_chain_bound(size)};
    if (!room.data)
        return fx_out_of_memory(err);
    fx_coding coding = {.format_version = FX_COMPACT_VERSION,
                        .tensor = chunk.tensor,
                        .position = (uint32_t)position,
                        .index = chunk.index,
                        .scratch = &r->scratch};
    FX_TRY(fx_chain_forward(r->chain, coding, (fx_span){values, size}, &room, err));

    fx_span stored = {room.data, room.size};
    r->writer.note.checksum += fx_chunk_checksum(chunk.tensor, chunk.index, values);
    fx_status st =
        fx_compact_write(&r->writer, &chunk, false, stored, fx_envelope_checksum(stored), err);
    return fx_wrap(err, st, "cannot write the residual");
}

static fx_status write_before(void *user, const fx_chunk *chunk, fx_error *err)
{
    return write_chunk(user, BEFORE, chunk, chunk->values.data, err);
}

static fx_status write_after(void *user, const fx_packed_chunk *packed, fx_error *err)
{
    return write_chunk(user, AFTER, packed->chunk, packed->lost, err);
}

/* The half that is dropped is read too: a damaged file must not be replaced without a word. */
static fx_status take_over(fx_residual *r, bool is_repeat, const fx_context *ctx, fx_error *err)
{
    r->to_add = r->halves[is_repeat ? BEFORE : AFTER];
    fx_status st = fx_walk(r->halves[is_repeat ? AFTER : BEFORE], &(fx_visitor){0}, ctx, err);
    if (st == FX_OK)
        st = fx_walk(r->to_add, &(fx_visitor){.finish = write_before, .user = r}, ctx, err);
    if (st == FX_ERR_DATA)
        fx_error_hint(err, "restore it, or name a new file to start afresh");
    return st;
}

fx_status fx_residual_new(fx_residual **residual, const fx_residual_request *request,
                          const fx_context *ctx, fx_error *err)
{
    fx_residual *r = *residual = calloc(1, sizeof *r);
    fx_span made_for = {0};
    if (!r)
        return fx_out_of_memory(err);
    r->model = request->model;
    FX_TRY(lay_out(r, err));
    if (request->old) {
        FX_TRY(read_subject(request->old, &made_for, err));
        FX_TRY(check_architecture(r, request->old, err));
    }
    FX_TRY(line_up(r, request->old, err));
    FX_TRY(describe_pack(r, request, ctx, err));
    FX_TRY(start_file(r, request, ctx, err));
    return take_over(r, fx_span_equal(made_for, r->writer.note.subject), ctx, err);
}

void fx_residual_attach(fx_residual *residual, fx_pack_options *options)
{
    options->keeps_loss = true;
    options->residual = residual->to_add;
    options->on_chunk = write_after;
    options->user = residual;
}

void fx_residual_free(fx_residual *residual)
{
    if (!residual)
        return;
    fx_compact_writer_release(&residual->writer);
    fx_scratch_release(&residual->scratch);
    fx_chain_drop(residual->chain);
    fx_buf_release(&residual->recipe);
    for (half h = BEFORE; h < HALVES; h++)
        fx_model_free(residual->halves[h]);
    fx_model_free(residual->kept);
    fx_model_free(residual->nothing);
    fx_model_free(residual->layout);
    free(residual);
}

fx_status fx_residual_index(fx_model **index, const fx_model *model, fx_error *err)
{
    FX_TRY(fx_view_new(index, model, err));
    (*index)->count = 0;
    for (size_t i = 0; i < model->count; i++)
        if (fx_dtype_is_float(model->tensors[i].dtype))
            fx_view_append(*index, &model->tensors[i])->dtype = FX_F32;
    return FX_OK;
}
