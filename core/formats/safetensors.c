/* Safetensors: the length of a JSON header, the header, then the data without a gap. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/json.h"
#include "core/base/limits.h"
#include "core/formats/format.h"
#include "core/model/metadata.h"
#include "core/model/view.h"

enum { LENGTH_SIZE = 8 };

static const char metadata_key[] = "__metadata__";

/* NULL for a dtype that the format lacks. */
static const char *const dtype_names[FX_DTYPE_COUNT] = {
    [FX_BOOL] = "BOOL",
    [FX_U8] = "U8",
    [FX_I8] = "I8",
    [FX_U16] = "U16",
    [FX_I16] = "I16",
    [FX_U32] = "U32",
    [FX_I32] = "I32",
    [FX_U64] = "U64",
    [FX_I64] = "I64",
    [FX_F16] = "F16",
    [FX_BF16] = "BF16",
    [FX_F32] = "F32",
    [FX_F64] = "F64",
    [FX_C64] = "C64",
    [FX_F8_E5M2] = "F8_E5M2",
    [FX_F8_E4M3] = "F8_E4M3",
    [FX_F8_E8M0] = "F8_E8M0",
    [FX_F8_E5M2FNUZ] = "F8_E5M2FNUZ",
    [FX_F8_E4M3FNUZ] = "F8_E4M3FNUZ",
};

static int probe(fx_span head)
{
    size_t at = LENGTH_SIZE;
    while (at < head.size && head.data[at] && strchr(" \t\r\n", head.data[at]))
        at++;
    return at < head.size && head.data[at] == '{' && fx_load(head.data, 8) <= UINT32_MAX ? 80 : 0;
}

static fx_status read_dtype(const json_t *entry, fx_dtype *dtype, fx_error *err)
{
    const char *name = json_string_value(json_object_get(entry, "dtype"));
    if (!name)
        return fx_reject(err, "it has no dtype");
    for (int i = 0; i < FX_DTYPE_COUNT; i++) {
        if (dtype_names[i] && fx_streq(name, dtype_names[i])) {
            *dtype = (fx_dtype)i;
            return FX_OK;
        }
    }
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "fx reads every dtype of whole bytes: cast it to one",
                             "its dtype '%s' is not supported", name);
}

static fx_status read_sizes(const json_t *entry, const char *key, uint64_t *sizes, size_t capacity,
                            size_t *count, fx_error *err)
{
    const json_t *list = json_object_get(entry, key);
    if (!json_is_array(list))
        return fx_reject(err, "it has no '%s' list", key);
    *count = json_array_size(list);
    if (*count > capacity)
        return fx_reject(err, "its '%s' has %zu entries; the limit is %zu", key, *count, capacity);
    for (size_t i = 0; i < *count; i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return fx_reject(err, "its '%s' holds something other than a size", key);
        sizes[i] = (uint64_t)json_integer_value(item);
    }
    return FX_OK;
}

typedef struct {
    const char *name;
    uint64_t offset, size;
} place;

typedef struct {
    fx_model *model;
    uint64_t data_start;
    const fx_context *ctx;
    fx_buf places; /* Of the tensors that are left out, and in the end of all. */
} header_reader;

static fx_status omit_tensor(header_reader *r, const char *name, const char *dtype,
                             const json_t *entry, fx_error *err)
{
    uint64_t range[2];
    size_t count;
    FX_TRY(read_sizes(entry, "data_offsets", range, 2, &count, err));
    if (count != 2 || range[1] < range[0])
        return fx_reject(err, "its data_offsets are no range");
    fx_label cause = fx_label_printf("its dtype '%s' is not supported", dtype);
    FX_TRY(fx_model_omit(
        r->model, (fx_omission){name, cause.text, "cast it to a dtype of whole bytes"}, err));
    place at = {r->model->omissions[r->model->omission_count - 1].name, r->data_start + range[0],
                range[1] - range[0]};
    fx_buf_append(&r->places, &at, sizeof at);
    return FX_OK;
}

static fx_status add_tensor(header_reader *r, const char *name, const json_t *entry, fx_error *err)
{
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (dtype && fx_word_in(dtype, "F4 F6_E2M3 F6_E3M2"))
        return omit_tensor(r, name, dtype, entry, err);
    uint64_t shape[FX_MAX_RANK], range[2];
    size_t range_count;
    fx_tensor tensor = {.name = name, .shape = shape};
    FX_TRY(read_dtype(entry, &tensor.dtype, err));
    FX_TRY(read_sizes(entry, "shape", shape, FX_MAX_RANK, &tensor.rank, err));
    FX_TRY(read_sizes(entry, "data_offsets", range, 2, &range_count, err));
    FX_TRY(fx_tensor_count_values(&tensor, err));
    if (range_count != 2 || range[1] < range[0] || range[1] - range[0] != fx_tensor_size(&tensor))
        return fx_reject(err, "its data_offsets do not span the %" PRIu64 " bytes of its shape %s",
                         fx_tensor_size(&tensor), fx_tensor_shape_label(&tensor).text);
    tensor.offset = r->data_start + range[0];
    tensor.stored_size = fx_tensor_size(&tensor);
    return fx_model_add(r->model, &tensor, err);
}

static int compare_places(const void *left, const void *right)
{
    const place *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size > b->size) - (a->size < b->size);
}

static fx_status check_coverage(header_reader *r, fx_error *err)
{
    const fx_model *model = r->model;
    for (size_t i = 0; i < model->count; i++) {
        const fx_tensor *t = &model->tensors[i];
        fx_buf_append(&r->places, &(place){t->name, t->offset, t->stored_size}, sizeof(place));
    }
    FX_TRY(fx_buf_check(&r->places, err));
    place *order = (place *)(void *)r->places.data;
    size_t count = r->places.size / sizeof *order;
    if (count)
        qsort(order, count, sizeof *order, compare_places);

    uint64_t end = r->data_start;
    for (size_t i = 0; i < count; i++) {
        if (order[i].offset != end)
            return fx_reject(err,
                             "tensor '%s' starts at byte %" PRIu64 " and not at %" PRIu64
                             ", which leaves a gap or an overlap",
                             order[i].name, order[i].offset, end);
        end += order[i].size;
        if (end > model->size)
            return fx_reject(err,
                             "the file is cut short: it ends at byte %" PRIu64
                             ", and tensor '%s' at byte %" PRIu64,
                             model->size, order[i].name, end);
    }
    if (end != model->size)
        return fx_reject(err, "%" PRIu64 " stray bytes follow the last tensor", model->size - end);
    return FX_OK;
}

static fx_status read_metadata(const header_reader *r, const json_t *entries, fx_error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)entries, key, value) {
        if (!json_is_string(value)) {
            fx_warn(r->ctx,
                    "'%s' has metadata that is not text, such as '%.200s'; that is left out",
                    r->model->path, key);
            break;
        }
    }
    return fx_metadata_update(r->model, entries, err);
}

static fx_status read_entry(void *user, const char *name, const json_t *entry, fx_error *err)
{
    header_reader *r = user;
    if (fx_streq(name, metadata_key))
        return read_metadata(r, entry, err);
    fx_status st = add_tensor(r, name, entry, err);
    return fx_wrap(err, st, "tensor '%.200s'", name);
}

static fx_status read_header(const fx_input *input, fx_buf *text, fx_error *err)
{
    uint64_t size;
    FX_TRY(fx_input_read(input, 0, &size, LENGTH_SIZE, err));
    if (size > FX_MAX_HEADER)
        return fx_reject(err, "it claims %" PRIu64 " bytes; the limit is %d", size, FX_MAX_HEADER);
    return fx_input_append(input, LENGTH_SIZE, size, text, err);
}

/* JSON allows one, but names and metadata are C strings. */
static fx_status check_has_no_nul(fx_span json, fx_error *err)
{
    for (size_t at = 0; at < json.size; at += json.data[at] == '\\' ? 2 : 1)
        if (json.data[at] == '\\' &&
            fx_span_starts_with((fx_span){json.data + at, json.size - at}, "\\u0000"))
            return fx_fail_with_hint(err, FX_ERR_DATA, "save it again without that character",
                                     "a name or the metadata has a NUL at its byte %zu, and fx "
                                     "cannot carry one",
                                     at);
    return FX_OK;
}

static fx_status read_model(fx_model *model, const fx_read_options *options, fx_error *err)
{
    fx_buf text = {0};
    fx_status st = read_header(&model->input, &text, err);
    header_reader r = {model, LENGTH_SIZE + text.size, .ctx = options->ctx};
    if (st == FX_OK)
        st = check_has_no_nul(fx_buf_span(&text), err);
    if (st == FX_OK)
        st = fx_json_each_member(fx_buf_span(&text), read_entry, &r, err);
    fx_buf_release(&text);
    st = st == FX_OK ? check_coverage(&r, err) : fx_wrap(err, st, "its safetensors header");
    fx_buf_release(&r.places);
    return st;
}

/* The header keeps the model's order; the data lies widest dtype first, which aligns every tensor
 * for readers that map the file. */
enum { WIDEST = 8 };

/* Fills `by_width` with the model's tensors in the order of the data. */
static void lay_out(const fx_model *model, fx_model *by_width, uint64_t *offsets)
{
    uint64_t end = 0;
    by_width->count = 0;
    for (size_t width = WIDEST; width; width /= 2) {
        for (size_t i = 0; i < model->count; i++) {
            if (fx_dtype_size(model->tensors[i].dtype) != width)
                continue;
            fx_view_append(by_width, &model->tensors[i]);
            offsets[i] = end;
            end += fx_tensor_size(&model->tensors[i]);
        }
    }
}

static fx_status append_entry(fx_buf *header, const fx_tensor *tensor, uint64_t offset,
                              fx_error *err)
{
    const char *dtype = dtype_names[tensor->dtype];
    if (!dtype)
        return fx_lacks_dtype(tensor, "safetensors", err);
    if (fx_streq(tensor->name, metadata_key))
        return fx_fail_with_hint(err, FX_ERR_DATA, "write another format",
                                 "safetensors reserves the name '%s'", tensor->name);
    fx_json_string(header, tensor->name);
    fx_buf_printf(header, ":{\"dtype\":\"%s\",\"shape\":[", dtype);
    for (size_t i = 0; i < tensor->rank; i++)
        fx_buf_printf(header, "%s%" PRIu64, i ? "," : "", tensor->shape[i]);
    fx_buf_printf(header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset,
                  offset + fx_tensor_size(tensor));
    return FX_OK;
}

static fx_status append_metadata(fx_buf *header, const fx_model *model, fx_error *err)
{
    json_t *all = json_object();
    bool failed = json_object_set_new(all, FX_METADATA_FORMAT, json_string(FX_DEFAULT_FRAMEWORK)) ||
                  (model->metadata && json_object_update(all, model->metadata));
    /* A proto has round 0 if it was given none, which is no reason to replace "round": "final". */
    if (model->has_round && (model->round || !fx_metadata_get(model, FX_METADATA_ROUND)))
        failed |= json_object_set_new(all, FX_METADATA_ROUND,
                                      json_string(fx_label_printf("%d", model->round).text)) != 0;
    fx_metadata_append(header, all);
    json_decref(all);
    return failed ? fx_out_of_memory(err) : FX_OK;
}

static fx_status write_header(const fx_model *model, fx_model *by_width, fx_buf *header,
                              fx_outfile *out, fx_error *err)
{
    uint64_t *offsets = FX_NEW(&by_width->arena, uint64_t, model->count);
    if (!offsets)
        return fx_out_of_memory(err);
    lay_out(model, by_width, offsets);

    fx_buf_printf(header, "{\"%s\":", metadata_key);
    FX_TRY(append_metadata(header, model, err));
    for (size_t i = 0; i < model->count; i++) {
        fx_buf_puts(header, ",");
        FX_TRY(append_entry(header, &model->tensors[i], offsets[i], err));
    }
    fx_buf_puts(header, "}");
    fx_buf_fill(header, ' ', -header->size % WIDEST);

    uint64_t size = header->size;
    if (size > FX_MAX_HEADER)
        return fx_fail_with_hint(err, FX_ERR_DATA, "write another format",
                                 "its header would pass safetensors' limit of %d bytes",
                                 FX_MAX_HEADER);
    FX_TRY(fx_outfile_write(out, &size, sizeof size, err));
    return fx_outfile_drain(out, header, err);
}

static fx_status write_model(const fx_model *model, fx_outfile *out,
                             const fx_write_options *options, fx_error *err)
{
    fx_model *by_width = NULL;
    fx_buf header = {0};
    fx_status st = fx_view_new(&by_width, model, err);
    if (st == FX_OK)
        st = write_header(model, by_width, &header, out, err);
    fx_buf_release(&header);
    if (st == FX_OK)
        st = fx_write_values(by_width, out, options->ctx, err);
    fx_model_free(by_width);
    return st;
}

const fx_format fx_format_safetensors = {
    .name = "safetensors",
    .aliases = "",
    .extensions = ".safetensors",
    .probe = probe,
    .read = read_model,
    .write = write_model,
    .python = "from safetensors.torch import load_file; tensors = load_file(%s)",
};
