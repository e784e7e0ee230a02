/* A program's entry point, apart from runtime.c because a DLL has no main. */

int main(int argc, char **argv);
void exit(int status);
void run_initializers(void);

void mainCRTStartup(void) {
    run_initializers();
    exit(main(0, 0)); /* Rust asks Windows for the command line. */
}
