/* Decodes by table look-up. OpenFL replaces one key after another in place, and so replaces again
 * any value that happens to equal a later key. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/inflate.h"
#include "pipelines/openfl/codebook.h"

bool fx_codebook_matches(const fx_record *record)
{
    const fx_metadata *gzip = &record->metadata[record->metadata_count - 1];
    const fx_metadata *shape = &record->metadata[0], *codebook = fx_codebook_of(record);
    /* A scalar from RandomShift has the same metadata as one from KC, and just its four bytes. */
    return gzip->int_count == 0 && gzip->pair_count == 0 && record->size != sizeof(float) &&
           (codebook == shape || (shape->pair_count == 0 && codebook->int_count == 0));
}

fx_status fx_codebook_check(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                            fx_error *err)
{
    size_t entries = fx_codebook_of(record)->pair_count;
    if (tensor->count && !entries)
        return fx_reject(err, "its codebook is empty");
    if (fx_tensor_size(tensor) / FX_DEFLATE_MAX_RATIO > record->size)
        return fx_reject(err, "%" PRIu64 " bytes of gzip data cannot hold its shape %s",
                         record->size, fx_tensor_shape_label(tensor).text);
    for (size_t i = 0; entries && i < step->stage->setting_count; i++)
        if (step->stage->settings[i].recorded)
            step->values[i] = (fx_value){.given = true, .number = (double)entries};
    return FX_OK;
}

static int compare_key(const void *key, const void *pair)
{
    int32_t a = *(const int32_t *)key, b = ((const fx_pair *)pair)->key;
    return (a > b) - (a < b);
}

static const fx_pair *find(const fx_metadata *codebook, float stored)
{
    if (!(stored >= -0x1p31F && stored < 0x1p31F) || (float)(int32_t)stored != stored)
        return NULL;
    /* Keys nearly always count up by one. */
    int32_t key = (int32_t)stored;
    size_t guess = (uint32_t)key - (uint32_t)codebook->pairs[0].key;
    if (guess < codebook->pair_count && codebook->pairs[guess].key == key)
        return &codebook->pairs[guess];
    int32_t wanted = key;
    return bsearch(&wanted, codebook->pairs, codebook->pair_count, sizeof(fx_pair), compare_key);
}

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *memory, fx_scratch *scratch,
                            fx_error *err)
{
    (void)scratch;
    const fx_layout_reader *self = (fx_layout_reader *)reader;
    const fx_metadata codebook = *fx_codebook_of(self->record);
    size_t count = fx_chunk_values(reader->tensor, chunk);
    float *values = memory;
    FX_TRY(fx_gunzip_read(reader->memory, values, count * sizeof *values, err));
    for (size_t i = 0; i < count; i++) {
        const fx_pair *entry = find(&codebook, values[i]);
        if (!entry)
            return fx_reject(err, "value %" PRIu64 " has the key %g, which its codebook lacks",
                             chunk * FX_CHUNK_VALUES + i, values[i]);
        values[i] = entry->value;
    }
    return chunk + 1 == fx_tensor_chunks(reader->tensor) ? fx_gunzip_finish(reader->memory, err)
                                                         : FX_OK;
}

fx_status fx_codebook_open(fx_layout_reader *reader, const fx_record *record, fx_error *err)
{
    fx_gunzip *stream;
    FX_TRY(fx_gunzip_new(&stream, &reader->reader.model->input, record->offset, record->size, err));
    reader->record = record;
    reader->reader.memory = stream;
    reader->reader.read = read_chunk;
    reader->reader.sequential = true;
    return FX_OK;
}
