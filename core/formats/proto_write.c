/* Writes a ModelProto: protobuf-c packs the small fields, and the data is streamed after them. */
#include "core/formats/proto.h"
#include "model.pb-c.h"

enum { TENSORS_TAG = 1 << 3 | 2, DATA_TAG = 7 << 3 | 2, PADDED_LENGTH = 5 };

typedef Fx__Pb__MetadataProto__IntToFloatEntry map_entry;

static Fx__Pb__MetadataProto *metadata_message(fx_arena *arena, const fx_metadata *metadata)
{
    Fx__Pb__MetadataProto *message = FX_NEW(arena, Fx__Pb__MetadataProto, 1);
    map_entry *entries = FX_NEW(arena, map_entry, metadata->pair_count);
    map_entry **map = FX_NEW(arena, map_entry *, metadata->pair_count);
    if (!message || !entries || !map)
        return NULL;
    for (size_t i = 0; i < metadata->pair_count; i++) {
        entries[i] = (map_entry)FX__PB__METADATA_PROTO__INT_TO_FLOAT_ENTRY__INIT;
        entries[i].key = metadata->pairs[i].key;
        entries[i].value = metadata->pairs[i].value;
        map[i] = &entries[i];
    }
    *message = (Fx__Pb__MetadataProto)FX__PB__METADATA_PROTO__INIT;
    message->n_int_to_float = metadata->pair_count;
    message->int_to_float = map;
    message->n_int_list = metadata->int_count;
    message->int_list = (int32_t *)metadata->ints;
    return message;
}

/* OpenFL marks every tensor of a saved model like this, under a lossy pipeline too. */
static bool tensor_message(fx_arena *arena, const fx_record *record, Fx__Pb__NamedTensor *message)
{
    static const char *const tags[] = {"model"};
    *message = (Fx__Pb__NamedTensor)FX__PB__NAMED_TENSOR__INIT;
    message->name = (char *)record->name;
    message->round_number = record->round;
    message->lossless = !record->untagged;
    message->n_tags = record->untagged ? 0 : FX_COUNT(tags);
    message->tags = (char **)tags;
    message->n_transformer_metadata = record->metadata_count;
    message->transformer_metadata = FX_NEW(arena, Fx__Pb__MetadataProto *, record->metadata_count);
    if (!message->transformer_metadata)
        return false;
    for (size_t i = 0; i < record->metadata_count; i++) {
        message->transformer_metadata[i] = metadata_message(arena, &record->metadata[i]);
        if (!message->transformer_metadata[i])
            return false;
    }
    return true;
}

static size_t varint_size(uint64_t value)
{
    return (size_t)(63 - __builtin_clzll(value | 1)) / 7 + 1;
}

size_t fx_proto_overhead(const fx_record *record)
{
    /* A tag and a length for each of the name and the lists, then the flag and the tag "model". */
    size_t size = 2 * (1 + PADDED_LENGTH) + 2 + strlen(record->name) + 2 + 7;
    if (record->round)
        size += 1 + varint_size((uint64_t)record->round);
    for (size_t i = 0; i < record->metadata_count; i++) {
        size += 4;
        for (size_t j = 0; j < record->metadata[i].int_count; j++)
            size += varint_size((uint64_t)record->metadata[i].ints[j]);
    }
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
static fx_status pack_head(const fx_record *record, fx_arena *arena, fx_buf *head,
                           size_t *message_start, fx_error *err)
{
    Fx__Pb__NamedTensor message;
    if (!tensor_message(arena, record, &message))
        return fx_out_of_memory(err);
    size_t fields_size = fx__pb__named_tensor__get_packed_size(&message);
    bool padded = record->size == FX_SIZE_UNKNOWN;

    /* Protobuf leaves out an empty field, and `none` must match it byte for byte. */
    uint64_t length = fields_size;
    if (record->size && !padded)
        length += 1 + varint_size(record->size) + record->size;
    if (length > FX_PROTO_MAX_MESSAGE)
        return fx_proto_too_large(err);

    fx_buf_number(head, TENSORS_TAG, 1);
    append_length(head, length, padded);
    *message_start = head->size;
    uint8_t *room = fx_buf_room(head, fields_size);
    if (room)
        head->size += fx__pb__named_tensor__pack(&message, room);
    if (record->size) {
        fx_buf_number(head, DATA_TAG, 1);
        append_length(head, record->size, padded);
    }
    return fx_buf_check(head, err);
}

fx_status fx_proto_record_size(const fx_record *record, uint64_t data_size, uint64_t *size,
                               fx_error *err)
{
    fx_arena arena = {0};
    fx_buf head = {0};
    size_t message_start;
    fx_status st = pack_head(record, &arena, &head, &message_start, err);
    *size = head.size + data_size;
    fx_buf_release(&head);
    fx_arena_release(&arena);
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
    fx_arena arena = {0};
    fx_buf head = {0};
    size_t message_start = 0;
    fx_status st = pack_head(record, &arena, &head, &message_start, err);
    writer->padded = record->size == FX_SIZE_UNKNOWN;
    writer->message_start = written(writer) + message_start;
    writer->data_start = written(writer) + head.size;
    if (st == FX_OK)
        st = write_data(sink, head.data, head.size, err);
    fx_buf_release(&head);
    fx_arena_release(&arena);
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
