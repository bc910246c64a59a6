# Counts, sorts and dumps the words of perl's own modules.
use strict;
use Config;
use Data::Dumper;

for my $path ((sort glob "$Config{privlib}/*.pm $Config{privlib}/*/*.pm")[0 .. 199]) {
    open my $file, '<', $path or die "$path: $!";
    my %lines;
    while (<$file>) {
        push @{ $lines{ lc $1 } }, $. while /(\w+)/g;
    }
    my @common = sort { @{ $lines{$b} } <=> @{ $lines{$a} } or $a cmp $b } keys %lines;
    Dumper({ map { $_ => $lines{$_} } @common });
}
