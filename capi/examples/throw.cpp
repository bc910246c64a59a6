// An exception that carries the stack of its throw.
//
//     c++ -g throw.cpp $(pkg-config --cflags --libs libunwind)

#include <libunwind.h>
#include <unwind-cursor.h>

#include <iostream>
#include <stdexcept>

class traced_error : public std::runtime_error {
    void *ips[64];
    int count = unw_backtrace(ips, 64); // cheap: names are looked up only if it is printed

    static void print_call(const unwind_cursor_call *call, void *data) {
        std::ostream &out = *static_cast<std::ostream *>(data);
        out << "  " << (call->function ? call->function : "??");
        if (call->file)
            out << " at " << call->file << ':' << call->line;
        out << (call->is_inlined ? " (inlined)\n" : "\n");
    }

public:
    using std::runtime_error::runtime_error;

    void print(std::ostream &out) const {
        out << what() << '\n';
        for (int n = 0; n < count; n++)
            unwind_cursor_resolve(reinterpret_cast<uintptr_t>(ips[n]) - 1, print_call, &out);
    }
};

static int parse_port(const std::string &text) {
    if (text.find_first_not_of("0123456789") != text.npos)
        throw traced_error("not a port: " + text);
    return std::stoi(text);
}

int main() {
    try {
        parse_port("eighty");
    } catch (const traced_error &error) {
        error.print(std::cout);
    }
}
