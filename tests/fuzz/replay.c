/* Usage: replay FILE... Runs a target on each file, with any compiler and without libFuzzer. */
#include <stdio.h>

#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        fx_buf contents = {0};
        fx_error err;
        if (fx_read_file(argv[i], 1 << 24, &contents, &err) != FX_OK) {
            fprintf(stderr, "%s\n", err.message);
            return 1;
        }
        /* Of the exact size, so that ASan sees a read past the end. */
        uint8_t *exact = malloc(FX_MAX(contents.size, (size_t)1));
        promise(exact);
        LLVMFuzzerTestOneInput(memcpy(exact, contents.data, contents.size), contents.size);
        free(exact);
        fx_buf_release(&contents);
    }
    return argc < 2;
}
