/* Keeps a model's values in one block of memory. */
#include "pipelines/api/snapshot.h"

#include <stdalign.h>
#include <stdlib.h>

#include "core/measure/fingerprint.h"
#include "core/model/roles.h"
#include "core/model/walk.h"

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

static fx_status lay_out(fx_snapshot *self, const fx_model *like, fx_array *arrays, fx_error *err)
{
    size_t total = 1, offset = 0;
    for (size_t i = 0; i < like->count; i++)
        if (__builtin_add_overflow(total, room_for(&like->tensors[i]), &total))
            return fx_out_of_memory(err);
    self->values = fx_allocate_large(total);
    if (!self->values)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < like->count; i++) {
        arrays[i] = fx_array_describing(&like->tensors[i]);
        arrays[i].data = (uint8_t *)self->values + offset;
        offset += room_for(&like->tensors[i]);
    }
    return fx_model_over_arrays(&self->model, arrays, like->count, err);
}

fx_status fx_snapshot_allocate(fx_snapshot **snapshot, const fx_model *like, fx_span subject,
                               fx_error *err)
{
    fx_snapshot *self = *snapshot = calloc(1, sizeof *self);
    if (!self)
        return fx_out_of_memory(err);
    atomic_init(&self->holders, 1);
    fx_array *arrays = calloc(like->count + 1, sizeof *arrays);
    fx_status st = arrays ? lay_out(self, like, arrays, err) : fx_out_of_memory(err);
    free(arrays);
    FX_TRY(st);
    self->model->has_round = true;
    self->model->round = like->round;
    self->subject = fx_arena_copy(&self->model->arena, subject.data, subject.size);
    return self->subject ? FX_OK : fx_out_of_memory(err);
}

void fx_snapshot_fill(fx_snapshot *snapshot, const fx_tensor *tensor, uint64_t index,
                      const void *chunk)
{
    const fx_tensor *own = fx_model_find(snapshot->model, tensor->name);
    if (own)
        fx_place_chunk((void *)own->detail, own, index, chunk);
}

fx_status fx_snapshot_seal(fx_snapshot *snapshot, const fx_context *ctx, fx_error *err)
{
    return fx_model_checksum(snapshot->model, &snapshot->checksum, ctx, err);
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
    if (st != FX_OK)
        fx_snapshot_hold(snapshot, NULL);
    return st;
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
    array.data = (void *)tensor->detail;
    return array;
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
    free(snapshot->values);
    free(snapshot);
}
