/* What a file format provides. */
#ifndef FX_CORE_FORMATS_FORMAT_H
#define FX_CORE_FORMATS_FORMAT_H

#include "core/base/context.h"
#include "core/base/outfile.h"
#include "core/keys/keyring.h"
#include "core/model/model.h"
#include "core/model/omission.h"

typedef struct {
    const fx_context *ctx;
    fx_keyring *keys;    /* Must outlive the model. */
    const char *select;  /* PyTorch: the path of the state dict, or NULL to find it. */
    bool partial;        /* The caller answers for the model's omissions; else they are errors. */
    bool encrypted_only; /* The reader's pipeline encrypts, so a plain model is refused. */
    bool takes_uploads;  /* A masked upload is no model, so without this it is refused. */
    bool is_state; /* fx keeps it private by itself, so it has no say in the modes of outputs. */
} fx_read_options;

typedef struct {
    const fx_context *ctx;
    bool replace;
    fx_outfile *const *companions; /* Are committed in one step with the model, and before it. */
    size_t companion_count;
    /* Optional. Runs once all is written; if it fails, nothing is committed. */
    fx_status (*before_commit)(void *user, fx_error *err);
    void *user;
    const fx_model *template;      /* Optional. The output is a copy of this, with other weights. */
    uint64_t max_shard_size;       /* Optional. A larger model is written as shards and an index. */
    const struct json_t *metadata; /* Optional. Entries to add to the output's metadata. */
    const char *adapter_config;    /* Optional. PEFT's config, to be written beside the weights. */
    const void *particulars;       /* For a format that is defined above core/. */
} fx_write_options;

enum { FX_PROBE_SIZE = 1024 };

typedef struct {
    const char *name;
    const char *aliases, *extensions; /* Separated by spaces. */
    /* Scores the first FX_PROBE_SIZE bytes of a file: 0 for "not mine", and the highest wins. */
    int (*probe)(fx_span head);
    /* Fills in the index of a model whose input is open. */
    fx_status (*read)(fx_model *model, const fx_read_options *options, fx_error *err);
    /* Optional. Refuses a name that promises a kind of this format that fx cannot write. It is
     * asked about every output, whichever format that is to have. */
    fx_status (*check_output_name)(const char *path, fx_error *err);
    /* Optional. The dtype that `write` wants a tensor cast to. */
    fx_dtype (*stored_dtype)(const fx_tensor *tensor, const fx_write_options *options);
    fx_status (*write)(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                       fx_error *err);
    /* Optional, for a format whose files hold more than `write` writes. Copies the file of
     * `options->template` with the values of `model`, which has just its tensors, in order. */
    fx_status (*fill)(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                      fx_error *err);
    /* Optional. Refuses a name under which a copy of the template would not load. */
    fx_status (*check_copy_name)(const fx_model *template, const char *path, fx_error *err);
    bool seeks;         /* `write` goes back to fill things in. */
    const char *python; /* The line that loads such a file; "%s" stands for its quoted path. */
} fx_format;

extern const fx_format fx_format_safetensors, fx_format_shards, fx_format_pytorch, fx_format_npz,
    fx_format_npy, fx_format_pickle, fx_format_keras, fx_format_xgboost;

/* For probes: true if the file starts as a JSON object, and has `text` near its start. */
bool fx_json_mentions(fx_span head, const char *text);
/* The refusal of a dtype that `format` does not have. */
fx_status fx_lacks_dtype(const fx_tensor *tensor, const char *format, fx_error *err);

fx_status fx_copy_bytes(const fx_input *input, uint64_t offset, uint64_t size, fx_outfile *out,
                        fx_error *err);
/* Overwrites with zeros the moments that start in a part of the template, which `out` has at the
 * same place. */
fx_status fx_erase_moments(const fx_model *template, fx_extent part, fx_outfile *out,
                           fx_error *err);
/* Writes the values of every tensor, one after another. */
fx_status fx_write_values(const fx_model *model, fx_outfile *out, const fx_context *ctx,
                          fx_error *err);

/* Says what a file is, if people mistake it for a model: fills `err` and returns true. */
bool fx_describe_foreign(fx_span head, fx_error *err);

#endif
