/* Writes a ModelProto. protobuf-c packs the small fields. It would take 40 bytes for each pair of
 * the metadata, so that is packed here, and the data is streamed after it. */
#include "core/formats/proto.h"
#include "model.pb-c.h"

enum { TENSORS_TAG = 1 << 3 | 2, METADATA_TAG = 6 << 3 | 2, DATA_TAG = 7 << 3 | 2 };
enum { PAIR_TAG = 1 << 3 | 2, INTS_TAG = 2 << 3 | 2, KEY_TAG = 1 << 3, VALUE_TAG = 2 << 3 | 5 };
enum { PADDED_LENGTH = 5 };

/* OpenFL marks every tensor of a saved model like this, under a lossy pipeline too. */
static Fx__Pb__NamedTensor tensor_message(const fx_record *record)
{
    static const char *const tags[] = {"model"};
    Fx__Pb__NamedTensor message = FX__PB__NAMED_TENSOR__INIT;
    message.name = (char *)record->name;
    message.round_number = record->round;
    message.lossless = !record->untagged;
    message.n_tags = record->untagged ? 0 : FX_COUNT(tags);
    message.tags = (char **)tags;
    return message;
}

static size_t varint_size(uint64_t value)
{
    return (size_t)(63 - __builtin_clzll(value | 1)) / 7 + 1;
}

/* Of a field with a tag of one byte, and a length. */
static uint64_t field_size(uint64_t length)
{
    return 1 + varint_size(length) + length;
}

/* Protobuf leaves out a zero. */
static size_t pair_size(fx_pair pair)
{
    return (pair.key ? 1 + varint_size((uint64_t)pair.key) : 0) + (pair.value != 0 ? 5 : 0);
}

static uint64_t ints_size(const fx_metadata *metadata)
{
    uint64_t size = 0;
    for (size_t i = 0; i < metadata->int_count; i++)
        size += varint_size((uint64_t)metadata->ints[i]);
    return size;
}

static uint64_t metadata_size(const fx_metadata *metadata)
{
    uint64_t size = metadata->int_count ? field_size(ints_size(metadata)) : 0;
    for (size_t i = 0; i < metadata->pair_count; i++)
        size += field_size(pair_size(metadata->pairs[i]));
    return size;
}

static void append_tagged(fx_buf *head, uint8_t tag, uint64_t number)
{
    fx_buf_number(head, tag, 1);
    fx_buf_varint(head, number);
}

static void append_metadata(fx_buf *head, const fx_metadata *metadata)
{
    append_tagged(head, METADATA_TAG, metadata_size(metadata));
    for (size_t i = 0; i < metadata->pair_count; i++) {
        fx_pair pair = metadata->pairs[i];
        append_tagged(head, PAIR_TAG, pair_size(pair));
        if (pair.key)
            append_tagged(head, KEY_TAG, (uint64_t)pair.key);
        if (pair.value != 0)
            fx_buf_number(head, VALUE_TAG | (uint64_t)fx_float_bits(pair.value) << 8, 5);
    }
    if (metadata->int_count)
        append_tagged(head, INTS_TAG, ints_size(metadata));
    for (size_t i = 0; i < metadata->int_count; i++)
        fx_buf_varint(head, (uint64_t)metadata->ints[i]);
}

size_t fx_proto_overhead(const fx_record *record)
{
    /* A tag and a length for each of the name and the lists, then the flag and the tag "model". */
    size_t size = 2 * (1 + PADDED_LENGTH) + 2 + strlen(record->name) + 2 + 7;
    if (record->round)
        size += 1 + varint_size((uint64_t)record->round);
    for (size_t i = 0; i < record->metadata_count; i++)
        size += 4 + ints_size(&record->metadata[i]);
    return size;
}

fx_status fx_proto_too_large(fx_error *err)
{
    return fx_fail_with_hint(err, FX_ERR_DATA, "write .safetensors, .pt or .npz instead",
                             "it is 2 GiB or more, and no protobuf message can hold that much");
}

static void append_length(fx_buf *head, uint64_t length, bool padded)
{
    if (padded)
        fx_buf_fill(head, 0, PADDED_LENGTH);
    else
        fx_buf_varint(head, length);
}

/* All that comes before the data. `message_start` is where the outer length ends. */
static fx_status pack_head(const fx_record *record, fx_buf *head, size_t *message_start,
                           fx_error *err)
{
    Fx__Pb__NamedTensor message = tensor_message(record);
    size_t fields_size = fx__pb__named_tensor__get_packed_size(&message);
    bool padded = record->size == FX_SIZE_UNKNOWN;

    /* Protobuf leaves out an empty field, and `none` must match it byte for byte. */
    uint64_t length = fields_size;
    for (size_t i = 0; i < record->metadata_count; i++)
        length += field_size(metadata_size(&record->metadata[i]));
    if (record->size && !padded)
        length += field_size(record->size);
    if (length > FX_PROTO_MAX_MESSAGE)
        return fx_proto_too_large(err);

    fx_buf_number(head, TENSORS_TAG, 1);
    append_length(head, length, padded);
    *message_start = head->size;
    uint8_t *room = fx_buf_room(head, fields_size);
    if (room)
        head->size += fx__pb__named_tensor__pack(&message, room);
    for (size_t i = 0; i < record->metadata_count; i++)
        append_metadata(head, &record->metadata[i]);
    if (record->size) {
        fx_buf_number(head, DATA_TAG, 1);
        append_length(head, record->size, padded);
    }
    return fx_buf_check(head, err);
}

fx_status fx_proto_record_size(const fx_record *record, uint64_t data_size, uint64_t *size,
                               fx_error *err)
{
    fx_buf head = {0};
    size_t message_start;
    fx_status st = pack_head(record, &head, &message_start, err);
    *size = head.size + data_size;
    fx_buf_release(&head);
    return st;
}

static uint64_t written(const fx_proto_writer *writer)
{
    return writer->out ? fx_outfile_size(writer->out) : writer->memory->size;
}

static fx_status write_data(fx_record_sink *sink, const void *data, size_t size, fx_error *err)
{
    const fx_proto_writer *writer = (fx_proto_writer *)sink;
    if (writer->out)
        return fx_outfile_write(writer->out, data, size, err);
    fx_buf_append(writer->memory, data, size);
    return fx_buf_check(writer->memory, err);
}

static fx_status begin_record(fx_record_sink *sink, const fx_record *record, fx_error *err)
{
    fx_proto_writer *writer = (fx_proto_writer *)sink;
    fx_buf head = {0};
    size_t message_start = 0;
    fx_status st = pack_head(record, &head, &message_start, err);
    writer->padded = record->size == FX_SIZE_UNKNOWN;
    writer->message_start = written(writer) + message_start;
    writer->data_start = written(writer) + head.size;
    if (st == FX_OK)
        st = write_data(sink, head.data, head.size, err);
    fx_buf_release(&head);
    return st;
}

/* Fills in the padded length that lies just before `start`. */
static fx_status patch_length(const fx_proto_writer *writer, uint64_t start, fx_error *err)
{
    uint64_t length = written(writer) - start;
    if (length > FX_PROTO_MAX_MESSAGE)
        return fx_proto_too_large(err);
    uint8_t varint[PADDED_LENGTH];
    for (size_t i = 0; i < PADDED_LENGTH; i++)
        varint[i] = (uint8_t)((length >> 7 * i & 0x7f) | (i + 1 < PADDED_LENGTH ? 0x80 : 0));
    if (writer->out)
        return fx_outfile_patch(writer->out, start - PADDED_LENGTH, varint, sizeof varint, err);
    memcpy(writer->memory->data + start - PADDED_LENGTH, varint, sizeof varint);
    return FX_OK;
}

static fx_status end_record(fx_record_sink *sink, fx_error *err)
{
    const fx_proto_writer *writer = (fx_proto_writer *)sink;
    if (!writer->padded)
        return FX_OK;
    FX_TRY(patch_length(writer, writer->message_start, err));
    return patch_length(writer, writer->data_start, err);
}

fx_status fx_proto_write_appendix(fx_proto_writer *writer, fx_span appendix, fx_error *err)
{
    fx_buf head = {0};
    fx_buf_varint(&head, FX_PROTO_APPENDIX << 3 | 2);
    fx_buf_varint(&head, appendix.size);
    fx_status st = fx_buf_check(&head, err);
    if (st == FX_OK)
        st = write_data(&writer->sink, head.data, head.size, err);
    fx_buf_release(&head);
    return st == FX_OK ? write_data(&writer->sink, appendix.data, appendix.size, err) : st;
}

fx_proto_writer fx_proto_writer_for(fx_outfile *out)
{
    return (fx_proto_writer){.sink = {begin_record, write_data, end_record}, .out = out};
}

fx_proto_writer fx_proto_writer_into(fx_buf *memory)
{
    return (fx_proto_writer){.sink = {begin_record, write_data, end_record}, .memory = memory};
}
