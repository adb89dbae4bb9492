/* Writes a codebook and the gzip of its keys, which is made in pieces on the pool. */
#include <isa-l/crc.h>
#include <math.h>

#include "pipelines/openfl/codebook.h"
#include "pipelines/openfl/key_deflate.h"

/* As floats, 256 keys from a multiple of 256 up here differ only in their first byte. */
enum { FIRST_KEY = 1 << 23 };

typedef struct {
    float *values;
    size_t count, pieces;
    int32_t first_key;
    double bounds[FX_MAX_CLUSTERS]; /* bounds[i] is where centroid i starts. */
    size_t first_stride;
    uint32_t crc;
    fx_buf *out;
} encoder;

static fx_span piece_of(const encoder *e, uint64_t piece)
{
    size_t first = piece * FX_CHUNK_VALUES;
    return (fx_span){(const uint8_t *)(e->values + first),
                     FX_MIN(e->count - first, FX_CHUNK_VALUES) * sizeof(float)};
}

static fx_status deflate_piece(void *user, uint64_t piece, void *slot, fx_scratch *scratch,
                               fx_error *err)
{
    const encoder *e = user;
    size_t count = piece_of(e, piece).size / sizeof(float);
    float *values = e->values + piece * FX_CHUNK_VALUES;
    uint8_t *keys = fx_scratch_push(scratch, count + sizeof(uint64_t));
    if (!keys)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < count; i++) {
        size_t nearest = 0;
        for (size_t stride = e->first_stride; stride; stride /= 2)
            nearest += stride & -(size_t)(values[i] > e->bounds[nearest + stride]);
        keys[i] = (uint8_t)nearest;
        values[i] = (float)(e->first_key + (int32_t)nearest);
    }
    memset(keys + count, 0, sizeof(uint64_t));
    uint32_t tail = fx_float_bits((float)e->first_key) >> 8;
    return fx_deflate_keys(&(fx_key_piece){keys, count, tail, piece + 1 == e->pieces}, slot,
                           scratch, err);
}

static fx_status append_piece(void *user, uint64_t piece, void *slot, fx_scratch *scratch,
                              fx_error *err)
{
    (void)scratch;
    encoder *e = user;
    const fx_buf *deflated = slot;
    e->crc = crc32_gzip_refl(e->crc, piece_of(e, piece).data, piece_of(e, piece).size);
    fx_buf_append(e->out, deflated->data, deflated->size);
    return fx_buf_check(e->out, err);
}

static void release_piece(void *slot)
{
    fx_buf_release(slot);
}

/* OpenFL replaces keys in place, in any order. It gets that right if no value equals a key. */
static int32_t first_free_key(const fx_centroids *centroids)
{
    int32_t first = FIRST_KEY;
    for (size_t i = 0; i < centroids->count; i++)
        if (centroids->values[i] >= (float)first &&
            centroids->values[i] < (float)(first + FX_MAX_CLUSTERS))
            first += FX_MAX_CLUSTERS;
    return first;
}

fx_status fx_codebook_write(const fx_centroids *centroids, float *values, size_t count,
                            fx_metadata *codebook, fx_layout_output *out, const fx_context *ctx,
                            fx_error *err)
{
    static const uint8_t gzip_header[] = {0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff};
    encoder e = {.values = values,
                 .count = count,
                 .pieces = count ? (count - 1) / FX_CHUNK_VALUES + 1 : 1,
                 .first_key = first_free_key(centroids),
                 .out = &out->data};
    fx_pair *pairs = FX_NEW(&out->arena, fx_pair, centroids->count);
    if (!pairs)
        return fx_out_of_memory(err);
    codebook->pairs = pairs;
    codebook->pair_count = centroids->count;
    for (size_t i = 0; i < centroids->count; i++)
        pairs[i] = (fx_pair){e.first_key + (int32_t)i, centroids->values[i]};
    for (size_t i = 1; i < FX_MAX_CLUSTERS; i++)
        e.bounds[i] = i < centroids->count
                          ? ((double)centroids->values[i - 1] + centroids->values[i]) / 2
                          : INFINITY;
    for (size_t stride = 1; stride < centroids->count; stride *= 2)
        e.first_stride = stride;

    fx_buf_append(e.out, gzip_header, sizeof gzip_header);
    fx_jobs jobs = {.count = e.pieces,
                    .slot_size = sizeof(fx_buf),
                    .work = deflate_piece,
                    .finish = append_piece,
                    .release_slot = release_piece,
                    .user = &e};
    FX_TRY(fx_pool_run(&jobs, ctx->threads, err));
    fx_buf_number(e.out, e.crc, 4);
    fx_buf_number(e.out, count * sizeof *values, 4);
    for (size_t i = 0; out->wants_decoded && i < count; i++)
        values[i] = centroids->values[(int32_t)values[i] - e.first_key];
    return FX_OK;
}
