/* Reads arrays out of zip members. One that is not in row-major order is gathered a window at a
 * time, visiting the member from front to back, so that memory stays bounded at any size. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/formats/zip/read.h"
#include "core/model/cast.h"

enum {
    WINDOW_SIZE = 32 << 20, /* Of the values that are gathered in one pass over the member. */
    CACHE_SIZE = 256 << 10, /* Of one read from it. */
    SMALL_GAP = 8 << 10,    /* Reading through this much is cheaper than another read. */
};

typedef struct {
    uint64_t count, from_stride, to_stride; /* In values. */
} axis;

typedef struct {
    fx_reader reader;
    fx_zip_member member;
    fx_input inflated;
    size_t width;
    uint8_t *window, *cache;
    uint64_t first, end; /* The values in the window. */
    uint64_t cache_start, cache_end;
    axis axes[FX_MAX_RANK];
    size_t rank;
} array_reader;

static bool is_row_major(const fx_tensor *tensor, const uint64_t *strides)
{
    uint64_t expected = 1;
    for (size_t i = tensor->rank; strides && tensor->count && i--; expected *= tensor->shape[i])
        if (tensor->shape[i] > 1 && strides[i] != expected)
            return false;
    return true;
}

fx_status fx_zip_add_array(fx_model *model, fx_tensor tensor, fx_zip_array array, fx_error *err)
{
    FX_TRY(fx_tensor_count_values(&tensor, err));
    array.strides = is_row_major(&tensor, array.strides) ? NULL : array.strides;
    uint64_t extent = array.strides ? 1 : tensor.count, step;
    bool overflow = false;
    for (size_t i = 0; array.strides && i < tensor.rank; i++)
        overflow |= __builtin_mul_overflow(tensor.shape[i] - 1, array.strides[i], &step) ||
                    __builtin_add_overflow(extent, step, &extent);
    if (tensor.count && (overflow || array.offset > array.entry.size ||
                         extent > (array.entry.size - array.offset) / fx_dtype_size(tensor.dtype)))
        return fx_reject(err, "its shape %s reaches past the %" PRIu64 " bytes of '%s'",
                         fx_tensor_shape_label(&tensor).text, array.entry.size, array.entry.name);

    if (array.strides) {
        array.strides =
            fx_arena_copy(&model->arena, array.strides, tensor.rank * sizeof *array.strides);
        if (!array.strides)
            return fx_out_of_memory(err);
    }
    tensor.stored_size = array.entry.seekable ? fx_tensor_size(&tensor) : array.entry.stored_size;
    tensor.detail = fx_arena_copy(&model->arena, &array, sizeof array);
    return tensor.detail ? fx_model_add(model, &tensor, err) : fx_out_of_memory(err);
}

bool fx_zip_same_array(const fx_tensor *a, const fx_tensor *b)
{
    const fx_zip_array *x = a->detail, *y = b->detail;
    return x->entry.index == y->entry.index && x->entry.source == y->entry.source &&
           x->entry.start + x->offset == y->entry.start + y->offset && a->dtype == b->dtype &&
           fx_tensor_same_shape(a, b) && !x->strides == !y->strides &&
           (!x->strides || memcmp(x->strides, y->strides, a->rank * sizeof *x->strides) == 0);
}

/* Copies along the innermost axis. `to` wraps below zero for values before the window. */
static fx_status copy_run(array_reader *r, uint64_t from, uint64_t to, fx_error *err)
{
    const fx_zip_array *array = r->reader.tensor->detail;
    const axis *inner = &r->axes[r->rank - 1];
    bool dense = r->rank < 2 || inner[-1].from_stride * r->width <= SMALL_GAP;
    uint64_t run_end =
        array->offset + (from + (inner->count - 1) * inner->from_stride + 1) * r->width;

    for (uint64_t i = 0; i < inner->count;
         i++, from += inner->from_stride, to += inner->to_stride) {
        if (to >= r->end - r->first)
            continue;
        uint64_t at = array->offset + from * r->width;
        if (at < r->cache_start || at + r->width > r->cache_end) {
            size_t size = FX_MIN((dense ? array->entry.size : run_end) - at, (uint64_t)CACHE_SIZE);
            r->cache_end = 0;
            FX_TRY(fx_zip_read(&r->member, at, r->cache, size, err));
            r->cache_start = at;
            r->cache_end = at + size;
        }
        memcpy(r->window + to * r->width, r->cache + (at - r->cache_start), r->width);
    }
    return FX_OK;
}

static fx_status copy_box(array_reader *r, size_t depth, uint64_t from, uint64_t to, fx_error *err)
{
    const axis *along = &r->axes[depth];
    if (depth + 1 == r->rank)
        return copy_run(r, from, to, err);
    for (uint64_t i = 0; i < along->count; i++)
        FX_TRY(
            copy_box(r, depth + 1, from + i * along->from_stride, to + i * along->to_stride, err));
    return FX_OK;
}

static int by_falling_stride(const void *left, const void *right)
{
    uint64_t a = ((const axis *)left)->from_stride, b = ((const axis *)right)->from_stride;
    return (a < b) - (a > b);
}

/* Copies the smallest box of indices that holds the window. */
static fx_status fill_window(array_reader *r, uint64_t first, fx_error *err)
{
    const fx_tensor *tensor = r->reader.tensor;
    const fx_zip_array *array = tensor->detail;
    r->first = first;
    r->end = FX_MIN(first + WINDOW_SIZE / r->width, tensor->count);
    r->axes[0] = (axis){.count = 1};

    uint64_t from = 0, to = -first, to_stride = tensor->count;
    size_t rank = 0;
    for (size_t i = 0; i < tensor->rank; i++) {
        to_stride /= tensor->shape[i];
        uint64_t low = rank ? 0 : r->first / to_stride % tensor->shape[i];
        uint64_t high = rank ? tensor->shape[i] - 1 : (r->end - 1) / to_stride % tensor->shape[i];
        from += low * array->strides[i];
        to += low * to_stride;
        if (high > low)
            r->axes[rank++] = (axis){high - low + 1, array->strides[i], to_stride};
    }
    r->rank = FX_MAX(rank, (size_t)1);
    qsort(r->axes, r->rank, sizeof *r->axes, by_falling_stride);
    return copy_box(r, 0, from, to, err);
}

/* Each window would otherwise inflate the whole member again. */
static fx_status inflate_once(array_reader *r, fx_error *err)
{
    FX_TRY(fx_zip_spool(&r->member, &r->inflated, err));
    r->member.entry.source = &r->inflated;
    return FX_OK;
}

static void swap_bytes(uint8_t *values, fx_dtype dtype, size_t count)
{
    size_t width = fx_dtype_size(fx_real_parts(dtype, &count));
    for (size_t i = 0; i < count; i++, values += width)
        fx_store_value(values, __builtin_bswap64(fx_load_value(values, width)) >> (64 - 8 * width),
                       width);
}

static fx_status read_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    (void)scratch;
    array_reader *r = (array_reader *)reader;
    const fx_tensor *tensor = reader->tensor;
    const fx_zip_array *array = tensor->detail;
    uint64_t first = chunk * FX_CHUNK_VALUES;
    if (array->strides) {
        if (chunk == 0 && !array->entry.seekable && fx_tensor_size(tensor) > WINDOW_SIZE)
            FX_TRY(inflate_once(r, err));
        if (first >= r->end)
            FX_TRY(fill_window(r, first, err));
        memcpy(values, r->window + (first - r->first) * r->width, fx_chunk_size(tensor, chunk));
    } else if (tensor->count) {
        FX_TRY(fx_zip_read(&r->member, array->offset + first * r->width, values,
                           fx_chunk_size(tensor, chunk), err));
    }
    if (array->big_endian)
        swap_bytes(values, tensor->dtype, fx_chunk_values(tensor, chunk));
    return chunk + 1 == fx_tensor_chunks(tensor) ? fx_zip_verify(&r->member, err) : FX_OK;
}

static void release_reader(fx_reader *reader)
{
    array_reader *r = (array_reader *)reader;
    fx_zip_member_release(&r->member);
    fx_input_release(&r->inflated);
    free(r->window);
    free(r->cache);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    array_reader *r = (array_reader *)reader;
    const fx_zip_array *array = reader->tensor->detail;
    reader->read = read_chunk;
    reader->release = release_reader;
    reader->sequential = true; /* An archive of libzip's is for one thread at a time. */
    r->member = (fx_zip_member){.model = reader->model, .entry = array->entry};
    r->width = fx_dtype_size(reader->tensor->dtype);
    if (!array->strides)
        return FX_OK;
    r->window = fx_allocate_large(FX_MIN(fx_tensor_size(reader->tensor), (uint64_t)WINDOW_SIZE));
    r->cache = malloc(CACHE_SIZE);
    return r->window && r->cache ? FX_OK : fx_out_of_memory(err);
}

const fx_model_class fx_zip_model = {
    .reader_size = sizeof(array_reader), .open = open_reader, .release = fx_zip_close};
