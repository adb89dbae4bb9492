/* libfx: compression pipelines for tensors, and a reader of model files. libfx(3) has an example.
 *
 * No function prints or exits. Any may be called from several threads at once, also on one object,
 * except that nothing may be used while it is freed. A function that fails fills in `err` and sets
 * its result to NULL. Freeing NULL is harmless. */
#ifndef FX_H
#define FX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FX_VERSION "1.0.0"
#define FX_API __attribute__((visibility("default")))

/* The library's, which may be later than this header's. */
FX_API const char *fx_version(void);

typedef enum {
    FX_OK,
    FX_ERR_USAGE, /* The request itself makes no sense. */
    FX_ERR_DATA,  /* An input is missing, damaged or refused. */
    FX_ERR_IO,
    FX_ERR_NOMEM
} fx_status;

typedef struct {
    char message[2048]; /* The file, the place and the cause. */
    char hint[512];     /* What to do next; may be empty. */
} fx_error;

/* Any field may be zero, and so may a pointer to the whole. Later releases add fields at the end,
 * so start from an initializer, which zeroes those that it does not name. */
typedef struct {
    unsigned threads;     /* For each call. Zero means the CPUs allowed. */
    const char *key_file; /* Comes before FX_KEY_FILE, FX_KEY and a pipeline's own key_file. */
    void (*warn)(void *user, const char *message);
    void *user;
} fx_options;

/* A tensor. Its values are little-endian, row-major, and aligned for their type. */
typedef struct {
    const char *name;  /* May be NULL. */
    const char *dtype; /* As NumPy and PyTorch spell it: "float32", "bfloat16", "int64". */
    size_t rank;
    const uint64_t *shape;
    void *data;
    size_t size; /* In bytes. */
} fx_array;

/* Rounds to nearest even. */
FX_API fx_status fx_array_cast(const fx_array *array, const char *dtype, fx_array **result,
                               fx_error *err);
/* For arrays that libfx made. */
FX_API void fx_array_free(fx_array *array);

typedef struct {
    int32_t key;
    float value;
} fx_pair;

/* OpenFL's MetadataProto. No pipeline uses bool_list, so only its length is kept. */
typedef struct {
    const int32_t *ints;
    size_t int_count;
    const fx_pair *pairs; /* In ascending order of key, each key once. */
    size_t pair_count;
    size_t bool_count;
} fx_metadata;

/* A packed tensor: the transformer_metadata and data_bytes of OpenFL's NamedTensor. */
typedef struct {
    const fx_metadata *metadata;
    size_t metadata_count;
    const void *data;
    size_t size;
} fx_packed;

/* For those that libfx made. */
FX_API void fx_packed_free(fx_packed *packed);

/* A pipeline with its keys, ready to run. */
typedef struct fx_pipe fx_pipe;

/* From a SPEC, such as "quantize:bits=4+encrypted:key_file=model.key". */
FX_API fx_status fx_pipe_new(fx_pipe **pipe, const char *spec, const fx_options *options,
                             fx_error *err);
/* From words that end with NULL: each stage's name, then its settings as "name=value". Unlike in a
 * SPEC, a value may hold any character. */
FX_API fx_status fx_pipe_from_words(fx_pipe **pipe, const char *const *words,
                                    const fx_options *options, fx_error *err);
FX_API bool fx_pipe_is_lossy(const fx_pipe *pipe);
FX_API fx_status fx_pipe_forward(const fx_pipe *pipe, const fx_array *array, fx_packed **packed,
                                 fx_error *err);
/* Takes what any pipeline packed; but if this one encrypts, only what is encrypted. */
FX_API fx_status fx_pipe_backward(const fx_pipe *pipe, const fx_packed *packed, fx_array **array,
                                  fx_error *err);
FX_API void fx_pipe_free(fx_pipe *pipe);

/* A model file of any format and pipeline. Opening it reads only the index, and needs no key. */
typedef struct fx_checkpoint fx_checkpoint;

FX_API fx_status fx_checkpoint_open(fx_checkpoint **checkpoint, const char *path,
                                    const fx_options *options, fx_error *err);
FX_API size_t fx_checkpoint_count(const fx_checkpoint *checkpoint);
/* Zero if the file has none. */
FX_API int32_t fx_checkpoint_round(const fx_checkpoint *checkpoint);
/* A tensor without its data, valid until the checkpoint is freed. All zero past the last. */
FX_API fx_array fx_checkpoint_describe(const fx_checkpoint *checkpoint, size_t index);
FX_API fx_status fx_checkpoint_read(fx_checkpoint *checkpoint, size_t index, fx_array **array,
                                    fx_error *err);
FX_API void fx_checkpoint_free(fx_checkpoint *checkpoint);

/* A call of a function that takes fx_options also tells the library how large this header's struct
 * is, through the macros below. Only bindings for other languages need to name these three. */
FX_API fx_status fx_pipe_new_sized(size_t options_size, fx_pipe **pipe, const char *spec,
                                   const fx_options *options, fx_error *err);
FX_API fx_status fx_pipe_from_words_sized(size_t options_size, fx_pipe **pipe,
                                          const char *const *words, const fx_options *options,
                                          fx_error *err);
FX_API fx_status fx_checkpoint_open_sized(size_t options_size, fx_checkpoint **checkpoint,
                                          const char *path, const fx_options *options,
                                          fx_error *err);

#define fx_pipe_new(...) fx_pipe_new_sized(sizeof(fx_options), __VA_ARGS__)
#define fx_pipe_from_words(...) fx_pipe_from_words_sized(sizeof(fx_options), __VA_ARGS__)
#define fx_checkpoint_open(...) fx_checkpoint_open_sized(sizeof(fx_options), __VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif
