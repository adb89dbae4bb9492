/* Runs each chunk through fx's stages on any thread, and then frames the results in order. */
#include <fnmatch.h>
#include <stdalign.h>
#include <stdlib.h>

#include "core/measure/fingerprint.h"
#include "core/model/counterpart.h"
#include "core/model/metadata.h"
#include "core/model/ties.h"
#include "core/model/view.h"
#include "pipelines/pbuf/appendix.h"
#include "pipelines/pbuf/difference.h"
#include "pipelines/pbuf/pack.h"

typedef struct {
    const fx_pack_job *job;
    const fx_pack_options *options;
    bool is_compact;
    bool sums_base;                       /* Its checksum is taken as it is read for the coding. */
    fx_hasher base_hasher, result_hasher; /* The same for fingerprints, if they have a model. */
    fx_model *base, *as_floats, *residual;
    fx_chain *chain;
    fx_buf recipe;
    size_t *next_twin; /* If any are stored once: for each tensor, its next name's position or 0. */
    fx_arena arena;

    fx_compact_writer compact; /* For format version 2. */
    fx_buf table; /* For version 1: the chunks of this tensor, and the last one's seal. */
    uint64_t seal;
} packer;

/* A chunk's result starts with this, and holds all that it points to. */
typedef struct {
    float *lost;
    uint8_t *restored;
    fx_span binding;
    size_t head_size, overhead;
    fx_cause cause;
    fx_room stored; /* Empty if the chunk is as in the base. */
    uint64_t stored_checksum;
    fx_chunk_hash base_hash, restored_hash;
} coded_chunk;

static size_t aligned(size_t size)
{
    return size + -size % alignof(max_align_t);
}

static bool is_twin(const packer *p, const fx_chunk *chunk)
{
    return fx_first_twin(p->compact.twins, chunk->position) != chunk->position;
}

static size_t twin_after(const packer *p, size_t position)
{
    return p->next_twin ? p->next_twin[position] : 0;
}

/* Tied weights stay exact if any of their names is excluded. */
static const fx_tensor *tensor_to_code(const packer *p, const fx_chunk *chunk)
{
    const fx_value *globs = fx_pipeline_value(p->options->pipeline, "exclude");
    for (size_t t = chunk->position; globs && (t = twin_after(p, t));)
        for (size_t i = 0; i < globs->text_count; i++)
            if (fnmatch(globs->texts[i], p->job->model->tensors[t].name, 0) == 0)
                return &p->job->model->tensors[t];
    return chunk->tensor;
}

static fx_place place_of(const packer *p, const fx_chunk *chunk)
{
    return (fx_place){(uint32_t)chunk->position,
                      p->options->alone ? 0 : (uint32_t)p->job->model->count};
}

static fx_status lay_out_result(const packer *p, fx_chunk *chunk, fx_error *err)
{
    bool needs_restored = fx_pipeline_is_lossy(p->options->pipeline) &&
                          (p->is_compact || p->options->on_chunk || p->options->keeps_loss);
    size_t lost_at = aligned(sizeof(coded_chunk));
    size_t restored_at =
        lost_at + aligned(p->options->keeps_loss ? chunk->count * sizeof(float) : 0);
    size_t binding_at = restored_at + (needs_restored ? chunk->values.size : 0), head_size = 0;
    size_t bound = (p->base ? fx_difference_bound : fx_chain_bound)(chunk->values.size);

    fx_buf *result = &chunk->result;
    if (fx_buf_room(result, binding_at + bound))
        result->size = binding_at;
    if (!p->is_compact)
        head_size = fx_envelope_bind(result, chunk->tensor, p->job->model->round,
                                     place_of(p, chunk), fx_buf_span(&p->recipe));
    FX_TRY(fx_envelope_check_head(head_size, err));
    uint8_t *stored = fx_buf_room(result, bound);
    if (!stored)
        return fx_out_of_memory(err);
    *(coded_chunk *)(void *)result->data =
        (coded_chunk){.lost = p->options->keeps_loss ? (void *)(result->data + lost_at) : NULL,
                      .restored = needs_restored ? result->data + restored_at : NULL,
                      .binding = {result->data + binding_at, result->size - binding_at},
                      .head_size = head_size,
                      .stored = {stored, 0, bound}};
    return FX_OK;
}

static void start_record(fx_draft *d, const packer *p, const fx_tensor *tensor)
{
    fx_draft_start(d, tensor, p->job->model->round);
    fx_draft_mark(d, FX_ENVELOPE_VERSION);
}

static size_t overhead_of(const packer *p, const fx_chunk *chunk, const coded_chunk *coded)
{
    if (p->is_compact)
        return FX_COMPACT_ENTRY_SIZE + (chunk->index == 0 ? fx_compact_overhead(chunk->tensor) : 0);
    if (chunk->index > 0)
        return FX_ENVELOPE_ENTRY_SIZE;
    fx_draft d;
    start_record(&d, p, chunk->tensor);
    return FX_ENVELOPE_ENTRY_SIZE + fx_proto_overhead(&d.record) + coded->head_size +
           FX_ENVELOPE_END_SIZE;
}

static bool is_against_base(const fx_chunk *chunk)
{
    return chunk->peer && fx_counterpart_exists(chunk->peer);
}

static bool has_nothing_to_send(const fx_chunk *chunk, const float *lost)
{
    if (!is_against_base(chunk) || !fx_span_equal(chunk->values, chunk->peer_values))
        return false;
    for (size_t i = 0; lost && i < chunk->count; i++)
        if (lost[i] != 0)
            return false;
    return true;
}

static const void *restored_values(const fx_chunk *chunk, const coded_chunk *coded)
{
    return coded->restored ? coded->restored : chunk->values.data;
}

static fx_status set_up_coding(const packer *p, fx_chunk *chunk, fx_coding *coding,
                               fx_scratch *scratch, fx_error *err)
{
    FX_TRY(lay_out_result(p, chunk, err));
    coded_chunk *coded = (void *)chunk->result.data;
    if (coded->lost && p->residual && !is_twin(p, chunk))
        memcpy(coded->lost, chunk->second_peer_values.data, chunk->count * sizeof *coded->lost);
    else if (coded->lost)
        memset(coded->lost, 0, chunk->count * sizeof *coded->lost);

    coded->overhead = overhead_of(p, chunk, coded);
    *coding =
        (fx_coding){.format_version = p->is_compact ? FX_COMPACT_VERSION : FX_ENVELOPE_VERSION,
                    .tensor = tensor_to_code(p, chunk),
                    .position = (uint32_t)chunk->position,
                    .index = chunk->index,
                    .in_haste = p->options->in_haste,
                    .binding = coded->binding,
                    .overhead = coded->overhead,
                    .base = is_against_base(chunk) ? chunk->peer_values.data : NULL,
                    .residual = coded->lost,
                    .restored = coded->restored,
                    .cause = &coded->cause,
                    .scratch = scratch};
    return FX_OK;
}

static fx_status survey_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    const packer *p = user;
    fx_coding coding;
    FX_TRY(set_up_coding(p, chunk, &coding, scratch, err));
    if (is_twin(p, chunk) || has_nothing_to_send(chunk, coding.residual))
        return FX_OK;
    return fx_chain_survey(p->chain, coding, chunk->values, err);
}

/* The digest takes ten times as long as the checksum, so only a hasher that is at work gets one. */
static fx_chunk_hash hash_for(const fx_hasher *hasher, const fx_tensor *tensor, uint64_t index,
                              const void *values)
{
    return hasher->model ? fx_hash_chunk(tensor, index, values)
                         : (fx_chunk_hash){.checksum = fx_chunk_checksum(tensor, index, values)};
}

static fx_status encode_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    const packer *p = user;
    fx_coding coding;
    FX_TRY(set_up_coding(p, chunk, &coding, scratch, err));
    coded_chunk *coded = (void *)chunk->result.data;
    if ((p->sums_base || p->base_hasher.model) && is_against_base(chunk))
        coded->base_hash =
            hash_for(&p->base_hasher, chunk->peer, chunk->index, chunk->peer_values.data);
    if (is_twin(p, chunk)) {
        coded->restored = NULL;
        return FX_OK;
    }
    if (has_nothing_to_send(chunk, coded->lost) && !fx_carry_keeps(p->job->carry, chunk->tensor))
        coded->restored = NULL;
    else
        FX_TRY(fx_carry_chunk(p->job->carry, p->chain, coding, chunk, &coded->stored, err));
    coded->stored_checksum =
        fx_envelope_checksum((fx_span){coded->stored.data, coded->stored.size});
    if (p->is_compact)
        coded->restored_hash =
            hash_for(&p->result_hasher, chunk->tensor, chunk->index, restored_values(chunk, coded));
    return FX_OK;
}

static fx_status write_enveloped(packer *p, const fx_chunk *chunk, const coded_chunk *coded,
                                 fx_error *err)
{
    fx_record_sink *sink = p->job->sink;
    if (chunk->index == 0) {
        fx_draft d;
        start_record(&d, p, chunk->tensor);
        FX_TRY(sink->begin(sink, &d.record, err));
        FX_TRY(sink->write(sink, coded->binding.data, coded->head_size, err));
        p->table.size = 0;
    }
    FX_TRY(sink->write(sink, coded->stored.data, coded->stored.size, err));
    fx_buf_number(&p->table, coded->stored.size, 4);
    fx_buf_number(&p->table, coded->stored_checksum, 8);
    if (!chunk->last)
        return FX_OK;

    fx_buf_number(&p->table, p->options->alone ? 0 : p->seal, 8);
    p->seal = fx_envelope_seal(coded->binding, fx_buf_span(&p->table));
    fx_buf_number(&p->table, p->seal, 8);
    FX_TRY(fx_buf_check(&p->table, err));
    FX_TRY(sink->write(sink, p->table.data, p->table.size, err));
    return sink->end(sink, err);
}

static fx_status note_digest(const packer *p, const fx_hasher *hasher, const fx_model *model,
                             fx_model_digest *digest, fx_error *err)
{
    fx_fingerprint fingerprint;
    if (hasher->model)
        FX_TRY(fx_hasher_finish(hasher, err));
    FX_TRY(fx_model_fingerprint(model, &fingerprint, p->job->ctx, err));
    *digest = fingerprint.digest;
    return FX_OK;
}

/* A chunk counts under each of its names. */
static void add_result(packer *p, const fx_chunk *chunk, const coded_chunk *coded)
{
    fx_chunk_hash hash = coded->restored_hash;
    size_t t = chunk->position;
    do {
        if (t != chunk->position)
            hash.checksum = fx_chunk_checksum(&p->job->model->tensors[t], chunk->index,
                                              restored_values(chunk, coded));
        p->compact.note.checksum += hash.checksum;
        if (p->result_hasher.model)
            fx_hasher_add(&p->result_hasher, t, &hash);
    } while ((t = twin_after(p, t)));
}

static fx_status add_to_note(packer *p, const fx_chunk *chunk, const coded_chunk *coded,
                             fx_error *err)
{
    const fx_model *base = p->options->base;
    fx_note *note = &p->compact.note;
    note->base_checksum += p->sums_base ? coded->base_hash.checksum : 0;
    if (p->base_hasher.model && is_against_base(chunk))
        fx_hasher_add(&p->base_hasher,
                      (size_t)(fx_model_find(base, chunk->tensor->name) - base->tensors),
                      &coded->base_hash);
    if (!is_twin(p, chunk))
        add_result(p, chunk, coded);

    bool ends_file = chunk->last && chunk->position + 1 == p->job->model->count;
    if (ends_file && p->compact.base.is_bound)
        FX_TRY(note_digest(p, &p->base_hasher, base, &note->base_digest, err));
    if (ends_file && p->compact.base.states_result)
        FX_TRY(note_digest(p, &p->result_hasher, p->options->result, &note->digest, err));
    return FX_OK;
}

static fx_status write_compact(packer *p, const fx_chunk *chunk, const coded_chunk *coded,
                               fx_error *err)
{
    FX_TRY(add_to_note(p, chunk, coded, err));
    return fx_compact_write(&p->compact, chunk, is_against_base(chunk),
                            (fx_span){coded->stored.data, coded->stored.size},
                            coded->stored_checksum, err);
}

static fx_status write_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    packer *p = user;
    const coded_chunk *coded = (const void *)chunk->result.data;
    fx_status st = (p->is_compact ? write_compact : write_enveloped)(p, chunk, coded, err);
    if (p->options->overrun && !p->job->carry->keeps_chunks && !is_twin(p, chunk))
        fx_overrun_add(p->options->overrun, p->options->pipeline, chunk,
                       coded->stored.size + coded->overhead, coded->cause);
    if (st == FX_OK && p->options->on_chunk)
        st = p->options->on_chunk(p->options->user,
                                  &(fx_packed_chunk){chunk, restored_values(chunk, coded),
                                                     coded->lost, is_twin(p, chunk)},
                                  err);
    return fx_blame_tensor(chunk->tensor, st, err);
}

static fx_status line_up_base(packer *p, const fx_model *base, fx_error *err)
{
    bool binds = fx_pipeline_encrypts(p->options->pipeline);
    p->compact.base = (fx_base_outline){true, base->has_round, base->round, .is_bound = binds,
                                        .states_result = binds && p->options->result};
    FX_TRY(fx_counterpart_new(&p->base, p->job->model, base, err));
    if (p->compact.base.states_result)
        FX_TRY(fx_hasher_init(&p->result_hasher, p->options->result, err));
    bool hashes_in_walk = !base->fingerprint && fx_counterpart_is_whole(p->base);
    if (binds)
        FX_TRY(hashes_in_walk ? fx_hasher_init(&p->base_hasher, base, err)
                              : fx_model_fingerprint(base, &(fx_fingerprint){0}, p->job->ctx, err));
    p->sums_base = hashes_in_walk && !fx_states_checksum(base);
    return p->sums_base ? FX_OK
                        : fx_checksum_of(base, &p->compact.note.base_checksum, p->job->ctx, err);
}

static fx_status line_up_residual(packer *p, const fx_model *residual, fx_error *err)
{
    FX_TRY(fx_view_new(&p->as_floats, p->job->model, err));
    for (size_t i = 0; i < p->as_floats->count; i++)
        p->as_floats->tensors[i].dtype = FX_F32;
    return fx_counterpart_new(&p->residual, p->as_floats, residual, err);
}

static fx_status line_up_twins(packer *p, fx_error *err)
{
    size_t count = p->job->model->count;
    FX_TRY(fx_ties_find(&p->compact.twins, p->job->model, &p->arena, err));
    if (!p->compact.twins)
        return FX_OK;
    p->is_compact = true;
    if (!(p->next_twin = FX_NEW(&p->arena, size_t, count)))
        return fx_out_of_memory(err);
    for (size_t t = count; t--;) {
        size_t first = p->compact.twins[t];
        if (first != t) {
            p->next_twin[t] = p->next_twin[first];
            p->next_twin[first] = t;
        }
    }
    return FX_OK;
}

/* This is the short part of the work, so it shows no progress. */
static fx_status survey(packer *p, fx_error *err)
{
    fx_context quiet = *p->job->ctx;
    quiet.progress = NULL;
    FX_TRY(fx_walk(p->job->model, &(fx_visitor){survey_chunk, NULL, p, p->base, p->residual},
                   &quiet, err));
    return fx_chain_settle(p->chain, err);
}

static fx_status encode_tensors(packer *p, size_t count, bool surveyed, fx_error *err)
{
    fx_visitor visitor = {encode_chunk, write_chunk, p, p->base, p->residual};
    for (size_t first = 0, end; first < count; first = end) {
        end = count;
        if (surveyed)
            FX_TRY(fx_chain_ready(p->chain, first, &end, err));
        FX_TRY(fx_walk_part(p->job->model, first, end, &visitor, p->job->ctx, err));
    }
    return FX_OK;
}

static fx_status run(packer *p, const fx_pack_job *job, size_t awaited, fx_error *err)
{
    const fx_pack_options *options = job->options;
    *p = (packer){
        .job = job,
        .options = options,
        .is_compact = options->base || options->compact,
        .compact = {.model = job->model, .note.subject = options->subject, .sink = job->sink}};
    if (p->is_compact || options->compact_if_tied)
        FX_TRY(line_up_twins(p, err));
    if (options->base)
        FX_TRY(line_up_base(p, options->base, err));
    if (options->keeps_loss && options->residual)
        FX_TRY(line_up_residual(p, options->residual, err));
    fx_codec_env env = {.keys = options->audience,
                        .ctx = job->ctx,
                        .whole_file = !options->alone,
                        .model = job->model,
                        .base = p->base,
                        .residual = p->residual,
                        .has_metadata = options->appendix && fx_metadata_matters(job->model)};
    FX_TRY(fx_chain_begin(&p->chain, options->pipeline, &env, &p->recipe, err));
    bool all_is_carried = job->carry->keeps_chunks && !job->carry->redone;
    bool surveys = fx_chain_wants_survey(p->chain) && !all_is_carried;
    if (surveys)
        FX_TRY(survey(p, err));
    p->compact.chain = p->chain;
    p->compact.recipe = fx_buf_span(&p->recipe);
    FX_TRY(encode_tensors(p, job->model->count - awaited, surveys, err));
    uint64_t seal = p->is_compact ? p->compact.seal : p->seal;
    return env.has_metadata ? fx_appendix_make(options->appendix, job->model, p->chain, seal, err)
                            : FX_OK;
}

static void release(packer *p)
{
    fx_chain_drop(p->chain);
    fx_compact_writer_release(&p->compact);
    fx_hasher_release(&p->base_hasher);
    fx_hasher_release(&p->result_hasher);
    fx_buf_release(&p->recipe);
    fx_buf_release(&p->table);
    fx_arena_release(&p->arena);
    fx_model_free(p->base);
    fx_model_free(p->residual);
    fx_model_free(p->as_floats);
}

fx_status fx_pack_coded(const fx_pack_job *job, fx_error *err)
{
    packer p;
    fx_status st = run(&p, job, 0, err);
    release(&p);
    return st;
}

struct fx_packer {
    packer p;
    fx_pack_job job;
    fx_carry nothing;
    fx_chunk next;
    fx_scratch scratch;
};

fx_status fx_packer_new(fx_packer **fed, const fx_model *model, size_t awaited,
                        const fx_pack_options *options, fx_record_sink *sink, const fx_context *ctx,
                        fx_error *err)
{
    fx_packer *self = *fed = calloc(1, sizeof *self);
    if (!self)
        return fx_out_of_memory(err);
    self->job = (fx_pack_job){model, options, sink, ctx, &self->nothing};
    self->next.position = model->count - awaited;
    FX_TRY(fx_pack_check(model, options, err));
    return run(&self->p, &self->job, awaited, err);
}

fx_status fx_packer_feed(fx_packer *fed, const void *values, fx_error *err)
{
    fx_chunk *chunk = &fed->next;
    chunk->tensor = &fed->job.model->tensors[chunk->position];
    chunk->last = chunk->index + 1 == fx_tensor_chunks(chunk->tensor);
    chunk->count = fx_chunk_values(chunk->tensor, chunk->index);
    chunk->values = (fx_span){values, fx_chunk_size(chunk->tensor, chunk->index)};
    chunk->result.size = 0;
    fx_scratch_rewind_all(&fed->scratch);
    FX_TRY(encode_chunk(&fed->p, chunk, &fed->scratch, err));
    FX_TRY(write_chunk(&fed->p, chunk, err));
    chunk->position += chunk->last;
    chunk->index = chunk->last ? 0 : chunk->index + 1;
    return FX_OK;
}

void fx_packer_free(fx_packer *fed)
{
    if (!fed)
        return;
    release(&fed->p);
    fx_buf_release(&fed->next.result);
    fx_scratch_release(&fed->scratch);
    free(fed);
}
