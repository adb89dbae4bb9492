/* Writes and reads the header of a masked upload. */
#include "pipelines/rounds/masks/header.h"

#define MAGIC "fxmask"
enum { VERSION = 1 };

fx_mask_digest fx_mask_digest_of(fx_span bytes)
{
    fx_mask_digest digest;
    crypto_generichash(digest.bytes, sizeof digest.bytes, bytes.data, bytes.size, NULL, 0);
    return digest;
}

typedef struct {
    uint8_t bytes[FX_MAX_MASK_HEADER];
    size_t size;
} encoding;

static void put(encoding *out, const void *data, size_t size)
{
    memcpy(out->bytes + out->size, data, size);
    out->size += size;
}

static encoding encode_context(const fx_mask_header *h)
{
    encoding out = {.size = 0};
    put(&out, MAGIC, strlen(MAGIC));
    put(&out, (uint8_t[]){VERSION, (uint8_t)h->site_count}, 2);
    put(&out, &h->round, sizeof h->round);
    put(&out, &h->bits, sizeof h->bits);
    put(&out, &h->roster, sizeof h->roster);
    put(&out, &h->base, sizeof h->base);
    put(&out, &h->map, sizeof h->map);
    put(&out, &h->subject, sizeof h->subject);
    put(&out, h->ids, h->site_count * FX_KEY_ID_SIZE);
    return out;
}

fx_mask_digest fx_mask_context(const fx_mask_header *header)
{
    encoding context = encode_context(header);
    return fx_mask_digest_of((fx_span){context.bytes, context.size});
}

void fx_mask_header_append(fx_buf *out, const fx_mask_header *header)
{
    encoding context = encode_context(header);
    fx_buf_append(out, context.bytes, context.size);
    fx_buf_number(out, header->place, 1);
}

static void take(fx_cursor *rest, void *to, size_t size)
{
    fx_span bytes = fx_take(rest, size);
    if (bytes.size)
        memcpy(to, bytes.data, size);
}

static fx_status damaged(fx_error *err)
{
    return fx_blame_damage(err, fx_reject(err, "the header of the masked upload is damaged"));
}

fx_status fx_mask_header_parse(fx_mask_header *h, fx_span bytes, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(bytes);
    if (!fx_span_equal(fx_take(&rest, strlen(MAGIC)), fx_span_of(MAGIC)))
        return damaged(err);
    unsigned version = (unsigned)fx_take_number(&rest, 1);
    if (version > VERSION)
        return fx_fail_with_hint(err, FX_ERR_DATA, "use the release of fx that the sites use",
                                 "the masked upload has version %u, and this fx reads up to %d",
                                 version, VERSION);
    *h = (fx_mask_header){.site_count = fx_take_number(&rest, 1)};
    if (version != VERSION || h->site_count < FX_MIN_ROSTER || h->site_count > FX_MAX_ROSTER)
        return damaged(err);
    take(&rest, &h->round, sizeof h->round);
    take(&rest, &h->bits, sizeof h->bits);
    take(&rest, &h->roster, sizeof h->roster);
    take(&rest, &h->base, sizeof h->base);
    take(&rest, &h->map, sizeof h->map);
    take(&rest, &h->subject, sizeof h->subject);
    take(&rest, h->ids, h->site_count * FX_KEY_ID_SIZE);
    h->place = fx_take_number(&rest, 1);
    bool is_sound = h->round >= 0 && h->place < h->site_count && h->bits >= FX_MIN_MASKED_BITS &&
                    h->bits <= FX_MAX_MASKED_BITS;
    return fx_cursor_done(&rest) && is_sound ? FX_OK : damaged(err);
}

static bool holds_bytes(const fx_tensor *tensor, const char *name)
{
    return fx_streq(tensor->name, name) && tensor->dtype == FX_U8;
}

bool fx_is_masked_upload(const fx_model *model)
{
    return model->count == 2 && holds_bytes(&model->tensors[0], FX_MASK_HEADER_TENSOR) &&
           holds_bytes(&model->tensors[1], FX_MASK_WORDS_TENSOR);
}

fx_status fx_mask_header_read(fx_mask_header *header, const fx_model *upload, fx_error *err)
{
    uint8_t bytes[FX_MAX_MASK_HEADER];
    const fx_tensor *tensor = upload->tensors;
    fx_span text = {bytes, tensor->count <= sizeof bytes ? tensor->count : 0}; /* Or it fails. */
    fx_scratch scratch = {0};
    fx_status st =
        text.size ? fx_model_read_first_chunk(upload, tensor, bytes, &scratch, err) : FX_OK;
    fx_scratch_release(&scratch);
    FX_TRY(st);
    st = fx_mask_header_parse(header, text, err);
    return fx_wrap(err, st, "cannot read '%s'", upload->path);
}
