/* Keeps a model's values in one block of memory, or leaves them where they are. */
#include "pipelines/api/snapshot.h"

#include <stdalign.h>
#include <stdlib.h>

#include "core/measure/fingerprint.h"
#include "core/model/metadata.h"
#include "core/model/roles.h"
#include "core/model/ties.h"
#include "core/model/view.h"
#include "core/model/walk.h"
#include "pipelines/model_file.h"
#include "pipelines/pbuf/appendix.h"

fx_status fx_check_round(int32_t round, fx_error *err)
{
    if (round >= 0)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "count rounds from 0", "the round is %d", round);
}

fx_status fx_round_over_arrays(fx_model **model, const fx_array *arrays, size_t count,
                               int32_t round, fx_error *err)
{
    FX_TRY(fx_model_over_arrays(model, arrays, count, err));
    FX_TRY(fx_roles_settle(*model, *model, err));
    (*model)->has_round = true;
    (*model)->round = round;
    return fx_check_round(round, err);
}

static size_t room_for(const fx_tensor *tensor)
{
    size_t size = fx_tensor_size(tensor);
    return size + -size % alignof(max_align_t);
}

static fx_status lay_out(fx_snapshot *self, const fx_model *like, fx_arena *arena, fx_error *err)
{
    size_t total = 1, offset = 0, *twins;
    fx_array *arrays = FX_NEW(arena, fx_array, like->count + 1);
    FX_TRY(arrays ? fx_ties_find(&twins, like, arena, err) : fx_out_of_memory(err));
    for (size_t i = 0; i < like->count; i++)
        if (fx_first_twin(twins, i) == i &&
            __builtin_add_overflow(total, room_for(&like->tensors[i]), &total))
            return fx_out_of_memory(err);
    self->memory = fx_allocate_large(total);
    if (!self->memory)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < like->count; i++) {
        arrays[i] = fx_array_describing(&like->tensors[i]);
        size_t first = fx_first_twin(twins, i);
        arrays[i].data = first == i ? (uint8_t *)self->memory + offset : arrays[first].data;
        offset += first == i ? room_for(&like->tensors[i]) : 0;
    }
    return fx_model_over_arrays(&self->model, arrays, like->count, err);
}

fx_status fx_snapshot_begin_lazy(fx_snapshot **snapshot, fx_error *err)
{
    *snapshot = malloc(sizeof **snapshot);
    if (!*snapshot)
        return fx_out_of_memory(err);
    **snapshot = (fx_snapshot){.holders = 1, .is_lazy = true};
    return FX_OK;
}

fx_status fx_snapshot_label(fx_snapshot *snapshot, int32_t round, fx_span subject, fx_error *err)
{
    snapshot->model->has_round = true;
    snapshot->model->round = round;
    snapshot->subject = fx_arena_copy(&snapshot->model->arena, subject.data, subject.size);
    return snapshot->subject ? FX_OK : fx_out_of_memory(err);
}

fx_status fx_snapshot_show(fx_snapshot **snapshot, fx_snapshot *source, int32_t round,
                           fx_span subject, fx_error *err)
{
    FX_TRY(fx_snapshot_begin_lazy(snapshot, err));
    fx_snapshot *self = *snapshot;
    self->sources[0] = fx_snapshot_share(source);
    FX_TRY(fx_view_new(&self->model, source->model, err));
    FX_TRY(fx_model_index_names(self->model, err));
    return fx_snapshot_label(self, round, subject, err);
}

fx_status fx_snapshot_result(fx_snapshot **snapshot, fx_status st)
{
    if (st != FX_OK)
        fx_snapshot_hold(snapshot, NULL);
    return st;
}

const fx_context *fx_snapshot_context(const fx_snapshot *snapshot)
{
    static const fx_context plain = {0};
    while (snapshot && !snapshot->pipe)
        snapshot = snapshot->sources[0];
    return snapshot ? &snapshot->pipe->caller.ctx : &plain;
}

fx_status fx_snapshot_allocate(fx_snapshot **snapshot, const fx_model *like, fx_span subject,
                               fx_error *err)
{
    FX_TRY(fx_snapshot_begin_lazy(snapshot, err));
    (*snapshot)->is_lazy = false;
    fx_arena arena = {0};
    fx_status st = lay_out(*snapshot, like, &arena, err);
    fx_arena_release(&arena);
    FX_TRY(st);
    FX_TRY(fx_appendix_unlock(like, err));
    FX_TRY(fx_metadata_take_map((*snapshot)->model, like, err));
    return fx_snapshot_label(*snapshot, like->round, subject, err);
}

static bool is_twin(const fx_model *model, const fx_tensor *tensor)
{
    size_t position = (size_t)(tensor - model->tensors);
    return fx_first_twin(model->twins, position) != position;
}

void fx_snapshot_fill(fx_snapshot *snapshot, const fx_tensor *tensor, uint64_t index,
                      const void *chunk)
{
    const fx_model *model = snapshot->model;
    const fx_tensor *own = fx_model_find(model, tensor->name);
    if (!own || is_twin(model, own))
        return;
    fx_place_chunk((void *)own->detail, own, index, chunk);
    snapshot->filled_checksum += fx_chunk_checksum(own, index, chunk); /* While it is in cache. */
}

/* Twins are not filled, and still count under their own names. */
static uint64_t checksum_of_twins(const fx_model *model)
{
    uint64_t sum = 0;
    for (const fx_tensor *t = model->tensors; t < model->tensors + model->count; t++)
        for (uint64_t i = 0; is_twin(model, t) && i < fx_tensor_chunks(t); i++)
            sum += fx_chunk_checksum(t, i, (const uint8_t *)t->detail + i * fx_chunk_size(t, 0));
    return sum;
}

fx_status fx_snapshot_seal(fx_snapshot *snapshot, const fx_context *ctx, fx_error *err)
{
    if (snapshot->is_lazy)
        return fx_model_checksum(snapshot->model, &snapshot->checksum, ctx, err);
    snapshot->checksum = snapshot->filled_checksum + checksum_of_twins(snapshot->model);
    return FX_OK;
}

static fx_status keep_chunk(void *snapshot, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)scratch, (void)err;
    fx_snapshot_fill(snapshot, chunk->tensor, chunk->index, chunk->values.data);
    return FX_OK;
}

fx_status fx_snapshot_of(fx_snapshot **snapshot, const fx_model *model, fx_span subject,
                         const fx_context *ctx, fx_error *err)
{
    fx_status st = fx_snapshot_allocate(snapshot, model, subject, err);
    if (st == FX_OK)
        st = fx_walk(model, &(fx_visitor){.work = keep_chunk, .user = *snapshot}, ctx, err);
    if (st == FX_OK)
        st = fx_snapshot_seal(*snapshot, ctx, err);
    return fx_snapshot_result(snapshot, st);
}

fx_status fx_snapshot_new(fx_snapshot **snapshot, const fx_array *arrays, size_t count,
                          fx_heading heading, fx_error *err)
{
    fx_model *model = NULL;
    *snapshot = NULL;
    fx_status st = fx_round_over_arrays(&model, arrays, count, heading.round, err);
    if (st == FX_OK)
        st = fx_snapshot_of(snapshot, model, fx_subject_of(heading), &(fx_context){0}, err);
    fx_model_free(model);
    return st;
}

static fx_status borrow(fx_snapshot **snapshot, const fx_array *arrays, size_t count,
                        fx_heading heading, fx_error *err)
{
    FX_TRY(fx_snapshot_begin_lazy(snapshot, err));
    FX_TRY(fx_round_over_arrays(&(*snapshot)->model, arrays, count, heading.round, err));
    FX_TRY(fx_snapshot_label(*snapshot, heading.round, fx_subject_of(heading), err));
    return fx_snapshot_seal(*snapshot, &(fx_context){0}, err);
}

fx_status fx_snapshot_over(fx_snapshot **snapshot, const fx_array *arrays, size_t count,
                           fx_heading heading, fx_error *err)
{
    return fx_snapshot_result(snapshot, borrow(snapshot, arrays, count, heading, err));
}

fx_status fx_snapshot_of_file(fx_snapshot **snapshot, const fx_pipe *pipe, const char *path,
                              fx_read_options options, fx_error *err)
{
    FX_TRY(fx_snapshot_begin_lazy(snapshot, err));
    fx_snapshot *self = *snapshot;
    self->pipe = fx_pipe_share(pipe);
    FX_TRY(fx_model_open(&self->model, path, &options, err));
    FX_TRY(fx_require_order(self->model, err));
    fx_status st = fx_pipe_check_may_read(pipe, self->model, err);
    return fx_wrap(err, st, "cannot read '%s'", path);
}

static fx_status open_model(fx_snapshot **snapshot, const fx_pipe *pipe, const char *path,
                            fx_error *err)
{
    fx_read_options options = fx_pipe_reading(pipe);
    options.encrypted_only = false; /* It is the caller's own, and no peer's. */
    fx_snapshot *file = NULL;
    fx_status st = fx_snapshot_of_file(&file, pipe, path, options, err);
    if (st == FX_OK)
        st = fx_require_base(file->model, err);
    if (st == FX_OK)
        st = fx_snapshot_show(snapshot, file, FX_MAX(file->model->round, 0), fx_span_of(""), err);
    fx_snapshot_free(file);
    return st == FX_OK ? fx_snapshot_seal(*snapshot, options.ctx, err) : st;
}

fx_status fx_snapshot_open(fx_snapshot **snapshot, const fx_pipe *pipe, const char *path,
                           fx_error *err)
{
    *snapshot = NULL;
    return fx_snapshot_result(snapshot, open_model(snapshot, pipe, path, err));
}

static fx_status pick(fx_snapshot **part, fx_snapshot *whole, const char *const *names,
                      fx_error *err)
{
    FX_TRY(fx_snapshot_begin_lazy(part, err));
    fx_snapshot *self = *part;
    self->sources[0] = fx_snapshot_share(whole);
    FX_TRY(fx_view_new(&self->model, whole->model, err));
    for (self->model->count = 0; *names; names++) {
        const fx_tensor *tensor = fx_model_find(whole->model, *names);
        if (!tensor || self->model->count == whole->model->count)
            return fx_fail(err, FX_ERR_USAGE, "the model has no %stensor '%s'",
                           tensor ? "second " : "", *names);
        fx_view_append(self->model, tensor);
    }
    FX_TRY(fx_model_index_names(self->model, err));
    FX_TRY(fx_snapshot_label(self, whole->model->round, fx_span_of(whole->subject), err));
    return fx_snapshot_seal(self, fx_snapshot_context(whole), err);
}

fx_status fx_snapshot_only(fx_snapshot **part, fx_snapshot *whole, const char *const *names,
                           fx_error *err)
{
    return fx_snapshot_result(part, pick(part, whole, names, err));
}

const char *fx_snapshot_map(const fx_snapshot *snapshot)
{
    const char *map = fx_metadata_get(snapshot->model, FX_METADATA_MAP);
    return map ? map : "";
}

fx_status fx_snapshot_with_map(fx_snapshot **result, fx_snapshot *model, const char *map,
                               fx_error *err)
{
    fx_status st =
        fx_snapshot_show(result, model, model->model->round, fx_span_of(model->subject), err);
    if (st == FX_OK) {
        (*result)->checksum = model->checksum;
        st = fx_metadata_set((*result)->model, FX_METADATA_MAP, map[0] ? map : NULL, err);
    }
    return fx_snapshot_result(result, st);
}

fx_status fx_snapshot_read(const fx_snapshot *snapshot, size_t index, const char *dtype,
                           fx_array **array, fx_error *err)
{
    const fx_model *model = snapshot->model;
    *array = NULL;
    if (index >= model->count)
        return fx_fail(err, FX_ERR_USAGE, "the model has %zu tensors, and so none at index %zu",
                       model->count, index);
    fx_dtype wanted = model->tensors[index].dtype;
    if (dtype)
        FX_TRY(fx_take_dtype(dtype, &wanted, err));
    return fx_array_read(array, model, &model->tensors[index], wanted,
                         fx_snapshot_context(snapshot), err);
}

size_t fx_snapshot_count(const fx_snapshot *snapshot)
{
    return snapshot->model->count;
}

fx_array fx_snapshot_array(const fx_snapshot *snapshot, size_t index)
{
    if (index >= snapshot->model->count)
        return (fx_array){0};
    const fx_tensor *tensor = &snapshot->model->tensors[index];
    fx_array array = fx_array_describing(tensor);
    array.data = fx_values_in_memory(snapshot->model, tensor);
    return array;
}

fx_status fx_snapshot_ties(const fx_snapshot *snapshot, size_t *firsts, fx_error *err)
{
    fx_arena arena = {0};
    size_t *twins;
    fx_status st = fx_ties_find(&twins, snapshot->model, &arena, err);
    for (size_t i = 0; st == FX_OK && i < snapshot->model->count; i++)
        firsts[i] = fx_first_twin(twins, i);
    fx_arena_release(&arena);
    return st;
}

fx_heading fx_snapshot_heading(const fx_snapshot *snapshot)
{
    return (fx_heading){snapshot->model->round, snapshot->subject};
}

uint64_t fx_snapshot_checksum(const fx_snapshot *snapshot)
{
    return snapshot->checksum;
}

fx_snapshot *fx_snapshot_share(fx_snapshot *snapshot)
{
    if (snapshot)
        atomic_fetch_add(&snapshot->holders, 1);
    return snapshot;
}

void fx_snapshot_hold(fx_snapshot **slot, fx_snapshot *snapshot)
{
    fx_snapshot *old = *slot;
    *slot = fx_snapshot_share(snapshot);
    fx_snapshot_free(old);
}

void fx_snapshot_free(fx_snapshot *snapshot)
{
    if (!snapshot || atomic_fetch_sub(&snapshot->holders, 1) > 1)
        return;
    fx_model_free(snapshot->model);
    free(snapshot->memory);
    for (size_t i = 0; i < FX_COUNT(snapshot->sources); i++)
        fx_snapshot_free(snapshot->sources[i]);
    fx_pipe_free(snapshot->pipe);
    free(snapshot);
}
