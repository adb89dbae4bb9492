/* Turns a model into jobs for the pool, a chunk each. */
#include "core/model/walk.h"

#include "core/base/pool.h"
#include "core/model/view.h"

enum {
    MAX_SIDES = 3,
    SMALL_TENSOR_SIZE = 32 << 10, /* Many slots of this size take no more memory than two chunks. */
};

typedef struct {
    fx_reader *reader; /* NULL if the values were read when the job started. */
    bool owns_reader;  /* The last chunk of a tensor closes it. */
    fx_buf values;
} side;

typedef struct {
    fx_chunk chunk;
    side sides[MAX_SIDES];
} slot;

typedef struct {
    const fx_visitor *visitor;
    const fx_context *ctx;
    const fx_model *models[MAX_SIDES]; /* NULL where there is none. */
    size_t position;                   /* The next chunk to start, and the readers of its tensor. */
    uint64_t index;
    fx_reader *readers[MAX_SIDES];
    uint64_t done, total;
} walk;

static void close_reader(side *s)
{
    if (s->owns_reader)
        fx_reader_free(s->reader);
    s->reader = NULL;
    s->owns_reader = false;
}

static fx_status start_side(walk *w, size_t which, const fx_chunk *chunk, side *s,
                            fx_scratch *scratch, fx_error *err)
{
    const fx_tensor *tensor = &w->models[which]->tensors[chunk->position];
    if (chunk->index == 0)
        FX_TRY(fx_reader_new(&w->readers[which], w->models[which], tensor, err));
    s->values.size = 0;
    if (!fx_buf_room(&s->values, fx_chunk_size(tensor, chunk->index)))
        return fx_out_of_memory(err);
    s->values.size = fx_chunk_size(tensor, chunk->index);
    s->reader = w->readers[which];
    s->owns_reader = chunk->last;
    if (chunk->last)
        w->readers[which] = NULL;
    if (!s->reader->sequential)
        return FX_OK;

    /* Closed here, before the next tensor opens: such a reader may hold a whole tensor. */
    fx_status st = fx_reader_read(s->reader, chunk->index, s->values.data, scratch, err);
    close_reader(s);
    return st;
}

static fx_status start(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    (void)job;
    walk *w = user;
    slot *s = memory;
    fx_chunk *chunk = &s->chunk;
    chunk->tensor = &w->models[0]->tensors[w->position];
    chunk->peer = w->models[1] ? &w->models[1]->tensors[w->position] : NULL;
    chunk->position = w->position;
    chunk->index = w->index;
    chunk->last = w->index + 1 == fx_tensor_chunks(chunk->tensor);
    chunk->count = fx_chunk_values(chunk->tensor, w->index);
    chunk->result.size = 0;
    w->position += chunk->last;
    w->index = chunk->last ? 0 : w->index + 1;

    for (size_t i = 0; i < MAX_SIDES; i++)
        if (w->models[i])
            FX_TRY(start_side(w, i, chunk, &s->sides[i], scratch, err));
    chunk->reader = s->sides[0].reader;
    chunk->values = fx_buf_span(&s->sides[0].values);
    chunk->peer_values = fx_buf_span(&s->sides[1].values);
    chunk->second_peer_values = fx_buf_span(&s->sides[2].values);
    return FX_OK;
}

static fx_status work(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    (void)job;
    const walk *w = user;
    slot *s = memory;
    for (side *each = s->sides; each < s->sides + MAX_SIDES; each++)
        if (each->reader)
            FX_TRY(fx_reader_read(each->reader, s->chunk.index, each->values.data, scratch, err));
    if (w->visitor->work)
        FX_TRY(w->visitor->work(w->visitor->user, &s->chunk, scratch, err));
    return fx_buf_check(&s->chunk.result, err);
}

static fx_status finish(void *user, uint64_t job, void *memory, fx_scratch *scratch, fx_error *err)
{
    (void)job;
    (void)scratch;
    walk *w = user;
    slot *s = memory;
    for (size_t i = 0; i < MAX_SIDES; i++)
        close_reader(&s->sides[i]);
    if (w->visitor->finish)
        FX_TRY(w->visitor->finish(w->visitor->user, &s->chunk, err));
    w->done += s->chunk.values.size;
    if (w->ctx->progress)
        w->ctx->progress(w->ctx->user, w->done, w->total);
    return FX_OK;
}

static void release_slot(void *memory)
{
    slot *s = memory;
    fx_buf_release(&s->chunk.result);
    for (size_t i = 0; i < MAX_SIDES; i++) {
        close_reader(&s->sides[i]);
        fx_buf_release(&s->sides[i].values);
    }
}

/* The reader of a derived model may hold any number of others, but that of a view holds one. */
static bool has_only_small_jobs(const fx_model *model, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        const fx_model *source = model;
        const fx_tensor *tensor = &model->tensors[i];
        if (fx_tensor_size(tensor) > SMALL_TENSOR_SIZE)
            return false;
        fx_view_trace(&source, &tensor);
        if (source->class->is_derived)
            return false;
    }
    return true;
}

fx_status fx_walk(const fx_model *model, const fx_visitor *visitor, const fx_context *ctx,
                  fx_error *err)
{
    return fx_walk_part(model, 0, model->count, visitor, ctx, err);
}

fx_status fx_walk_part(const fx_model *model, size_t first, size_t end, const fx_visitor *visitor,
                       const fx_context *ctx, fx_error *err)
{
    walk w = {.visitor = visitor,
              .position = first,
              .ctx = ctx,
              .models = {model, visitor->peer, visitor->second_peer},
              .total = fx_model_raw_size(model)};
    fx_jobs jobs = {.slot_size = sizeof(slot),
                    .small = !visitor->peer && has_only_small_jobs(model, first, end),
                    .start = start,
                    .work = work,
                    .finish = finish,
                    .release_slot = release_slot,
                    .user = &w};
    for (size_t i = 0; i < first; i++)
        w.done += fx_tensor_size(&model->tensors[i]);
    for (size_t i = first; i < end; i++)
        jobs.count += fx_tensor_chunks(&model->tensors[i]);
    fx_status st = fx_pool_run(&jobs, ctx->threads, err);
    for (size_t i = 0; i < MAX_SIDES; i++)
        fx_reader_free(w.readers[i]);
    return st;
}
