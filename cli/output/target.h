/* A command's output. It must not harm what lies at its name, and no text may end up in it. */
#ifndef FX_CLI_OUTPUT_TARGET_H
#define FX_CLI_OUTPUT_TARGET_H

#include "cli/session/session.h"
#include "core/base/input.h"
#include "core/base/outfile.h"
#include "pipelines/rounds/state/residual.h"

typedef struct {
    const char *path;
    const fx_format *format;
    fx_pipeline asked;     /* By --pipeline, or else by the plan. */
    const fx_model *input; /* With the next three, as in fx_output_facts. */
    bool unpacks, is_average, has_map, from_spec;
    const fx_model *template;
    uint64_t max_shard_size;
    const char *adapter_config; /* As in fx_write_options. */
    const fx_model *base;       /* Makes it a difference. */
    fx_residual *residual;
    fx_outfile *companions[2]; /* A state and a residual, which are committed with it. */
    size_t companion_count;
    fx_status (*before_commit)(void *user, fx_error *err); /* As in fx_write_options. */
    void *user;
    /* Once prepared. */
    fx_pipeline pipeline;   /* For a proto. */
    const char *entry_path; /* See cli_entry_path. */
    bool replace;
    /* Once written. */
    uint64_t size;
    fx_overrun overrun;
    bool has_round;
    int32_t round;
} cli_output;

/* False for a descriptor, a pipe, a device or a folder. */
bool cli_can_be_file(const char *path);
/* True if the output goes where that descriptor does. */
bool cli_shares_descriptor(const cli_output *output, int descriptor);

/* Refuses --json if it would end up inside the model. */
fx_status cli_check_room_for_json(const cli_session *session, const cli_output *output,
                                  fx_error *err);

/* Fails if a message has ended up inside the model, as after 2>&1. Call it last of all. */
fx_status cli_check_unspoiled(const cli_output *output, fx_error *err);

/* Gets leave to replace `path`, if it exists: from --force, or from the user. Never for a key. */
fx_status cli_may_replace(const cli_session *session, const char *path, bool *replace,
                          fx_error *err);

/* Writes all of `input` to `path`, or nothing if the input changes meanwhile. */
fx_status cli_copy_input(const fx_input *input, const char *path, fx_outfile_options options,
                         fx_error *err);

#endif
