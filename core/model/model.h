/* A model is an index of tensors, and a way to read each of them a chunk at a time. Files of every
 * format are models, and so are things computed from other models, such as casts. */
#ifndef FX_CORE_MODEL_MODEL_H
#define FX_CORE_MODEL_MODEL_H

#include "core/base/arena.h"
#include "core/base/input.h"
#include "core/base/scratch.h"
#include "core/base/text.h"
#include "core/model/dtype.h"

/* Counted in values, so that chunks line up across dtypes. This is part of the file format. */
#define FX_CHUNK_VALUES ((size_t)1 << 17)

/* The tensor in which OpenFL carries the text of an XGBoost model. */
#define FX_OPAQUE_NAME "local_tree"

/* What a tensor is for. See roles.h. */
typedef enum {
    FX_ROLE_WEIGHT,    /* Learnt. */
    FX_ROLE_STATISTIC, /* Measured, as batch norm's mean and variance are. */
    FX_ROLE_COUNTER,   /* Of steps: an integer by nature, whatever its dtype. */
    FX_ROLE_OPAQUE,    /* Indices, masks, packed codes and text: no quantity at all. */
} fx_role;
#define FX_ROLES (FX_ROLE_OPAQUE + 1)

typedef struct {
    const char *name;
    fx_dtype dtype;
    size_t rank;
    const uint64_t *shape;
    uint64_t count;       /* Values. */
    uint64_t offset;      /* Where its data begins in the file, or 0 if that is not known. */
    uint64_t stored_size; /* Bytes that it takes there. */
    const void *detail;   /* Whatever else its model needs in order to read it. */
    fx_role role;
    enum { FX_ROLE_BY_NAME, FX_ROLE_SETTLED, FX_ROLE_STATED } role_source; /* For roles.c. */
} fx_tensor;

static inline uint64_t fx_tensor_size(const fx_tensor *tensor)
{
    return tensor->count * fx_dtype_size(tensor->dtype);
}

/* An empty tensor has one empty chunk, so that every tensor is visited. */
static inline uint64_t fx_tensor_chunks(const fx_tensor *tensor)
{
    return tensor->count ? (tensor->count - 1) / FX_CHUNK_VALUES + 1 : 1;
}

static inline size_t fx_chunk_values(const fx_tensor *tensor, uint64_t chunk)
{
    return FX_MIN(tensor->count - chunk * FX_CHUNK_VALUES, FX_CHUNK_VALUES);
}

static inline size_t fx_chunk_size(const fx_tensor *tensor, uint64_t chunk)
{
    return fx_chunk_values(tensor, chunk) * fx_dtype_size(tensor->dtype);
}

static inline bool fx_tensor_holds_integers(const fx_tensor *tensor)
{
    return !fx_dtype_is_float(tensor->dtype) && !fx_dtype_is_complex(tensor->dtype);
}

const char *fx_role_name(fx_role role);

/* What the name and the dtype say, or else the role that the tensor had under another name. */
fx_role fx_role_by_name(const fx_tensor *tensor);

/* Sets `count` from `rank` and `shape`, or refuses a shape that is past the limits. */
fx_status fx_tensor_count_values(fx_tensor *tensor, fx_error *err);
fx_status fx_tensor_check_name(const char *name, fx_error *err);
/* True if the tensor carries a model's text, a byte to a value: it has no rounding or average. */
bool fx_tensor_carries_text(const fx_tensor *tensor);
/* arr_0, arr_1 and so on: what NumPy and Flower call arrays that have no names. */
fx_label fx_positional_name(size_t position);
bool fx_tensor_same_shape(const fx_tensor *a, const fx_tensor *b);
/* "[3, 4]" */
fx_label fx_tensor_shape_label(const fx_tensor *tensor);

/* Something that a file holds beside its model, such as an optimizer's state. */
typedef struct {
    const char *name, *kind;
    bool is_model; /* It could have been chosen instead, as an average of the weights could. */
} fx_extra;

typedef struct fx_model fx_model;
typedef struct fx_reader fx_reader;
typedef struct fx_omission fx_omission;
typedef struct fx_module_note fx_module_note;

/* One open tensor. An implementation embeds this as the first member of its own state. */
struct fx_reader {
    /* Stores the chunk's values: little-endian, row-major. */
    fx_status (*read)(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                      fx_error *err);
    void (*release)(fx_reader *reader); /* Optional. Frees what the state holds. */
    fx_reader *source;                  /* Optional. The tensor that it shows; freed with it. */
    void *memory;                       /* Optional. From malloc; likewise. */
    /* If true, every chunk is read once, in order, and no two reads of the model overlap.
     * If false, any chunks may be read at any time. */
    bool sequential;
    /* If true, `read` calls fx_reader_blame itself: some of its faults are another file's. */
    bool assigns_blame;
    const fx_model *model; /* These two are set by fx_reader_new. */
    const fx_tensor *tensor;
};

typedef struct {
    size_t reader_size; /* Zero if an fx_reader is all the state. */
    /* Fills a zeroed reader. Never called by two threads at once. */
    fx_status (*open)(fx_reader *reader, fx_error *err);
    void (*release)(void *state); /* Optional. */
    /* Optional; see rearrange.h. Rearranges `order`, which has the position of each tensor. The
     * shapes of `arrays`, if given, may settle a doubt. One that remains is FX_ERR_DATA. */
    fx_status (*order_arrays)(const fx_model *model, const fx_tensor *const *arrays, size_t *order,
                              fx_error *err);
    bool is_derived; /* Its errors come from other models, which name the place. */
} fx_model_class;

struct fx_model {
    const fx_model_class *class;
    void *state;
    const char *path;
    const char *folder; /* Set if the file was found by naming its folder. */
    const char *format;
    fx_input input;
    uint64_t size;          /* Bytes on disk. */
    const char *unwritable; /* What the file is, if fx cannot write one, so it is no template. */
    bool outlives_changes;  /* Its values were copied, so the file may be written meanwhile. */
    bool has_round;
    int32_t round;
    struct json_t *metadata; /* Optional; see metadata.h. */
    fx_tensor *tensors;
    size_t count;
    const fx_tensor **by_name; /* Set by fx_model_sort_names. */
    fx_omission *omissions;
    size_t omission_count;
    fx_extra *extras;
    size_t extra_count;
    fx_module_note *module_notes; /* Optional; see formats/torch/notes.c. */
    /* An optimizer's state. It tells of a site's data, so a copy has zeros there. In PyTorch's zip,
     * an offset is the index of a member. */
    fx_extent *moments;
    size_t moment_count;
    /* Optional. For each tensor, the position of the first that is the same memory: tied weights.
     */
    size_t *twins;
    const char *unordered; /* Optional: a part whose tensors the file leaves in no known order. */
    fx_model *owned;       /* Optional: a model that this one reads, and that is freed with it. */
    size_t sharers;        /* Holders besides the first; see fx_model_share. */
    struct fx_fingerprint *_Atomic fingerprint; /* Once it is known; see fingerprint.h. */
    fx_arena arena;
};

/* For a tensor that lies at `offset` just as it does in memory. A new model opens all that way. */
fx_status fx_reader_open_plain(fx_reader *reader, fx_error *err);

fx_status fx_model_new(fx_model **model, const char *path, fx_error *err);
/* Adds a holder, who must free it too. All holders are on one thread. */
fx_model *fx_model_share(fx_model *model);
void fx_model_free(fx_model *model);

/* Appends a copy of `tensor`, its name and its shape, after checking them against the limits. */
fx_status fx_model_add(fx_model *model, const fx_tensor *tensor, fx_error *err);
fx_status fx_model_add_extra(fx_model *model, fx_extra extra, fx_error *err);
fx_status fx_model_add_moment(fx_model *model, fx_extent moment, fx_error *err);
/* Prepares fx_model_find. `repeated` is set to a name that occurs twice, or to NULL. */
fx_status fx_model_sort_names(fx_model *model, const char **repeated, fx_error *err);
/* The same, but a repeated name is an error. */
fx_status fx_model_index_names(fx_model *model, fx_error *err);
const fx_tensor *fx_model_find(const fx_model *model, const char *name);
uint64_t fx_model_values(const fx_model *model);
/* The bytes that those take in memory. */
uint64_t fx_model_raw_size(const fx_model *model);

/* Errors from these name the file and the tensor. Free the reader even if opening it failed. */
fx_status fx_reader_new(fx_reader **reader, const fx_model *model, const fx_tensor *tensor,
                        fx_error *err);
fx_status fx_reader_read(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                         fx_error *err);
void fx_reader_free(fx_reader *reader);
/* Opens a tensor that `reader` reads from. If that one is sequential, so is `reader`. */
fx_status fx_reader_open_source(fx_reader *reader, fx_reader **source, const fx_model *model,
                                const fx_tensor *tensor, fx_error *err);
/* Opens one as `reader->source`, whose chunks `reader` passes on unless it then sets `read`. */
fx_status fx_reader_pass_on(fx_reader *reader, const fx_model *model, const fx_tensor *tensor,
                            fx_error *err);
/* For a tensor that is decoded whole: returns `size` bytes, or NULL, and serves the chunks from
 * their start. The reader becomes sequential, so that only one such tensor is in memory. */
void *fx_reader_hold_whole(fx_reader *reader, size_t size);
/* Reads a chunk as doubles. A complex value gives two. */
fx_status fx_reader_read_doubles(fx_reader *reader, uint64_t chunk, double *values,
                                 fx_scratch *scratch, fx_error *err);
/* A glance at a tensor, with a reader of its own. */
fx_status fx_model_read_first_chunk(const fx_model *model, const fx_tensor *tensor, void *values,
                                    fx_scratch *scratch, fx_error *err);
/* Names the reader's file and tensor in a failure, and returns its status. */
fx_status fx_reader_blame(const fx_reader *reader, fx_status st, fx_error *err);

#endif
