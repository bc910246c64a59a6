-- Fills, indexes, joins and sorts two tables.
create table customers (id integer primary key, name text);
create table orders (id integer primary key, customer integer, note text, price real);
insert into customers select value, printf('customer %x', value * 7919) from generate_series(1, 20000);
insert into orders
    select value, value * 7919 % 20000, printf('%.*c %d', value % 90, 'x', value), value % 997
    from generate_series(1, 200000);
create index by_customer on orders (customer, note);
select upper(name), sum(price), length(group_concat(note))
    from customers join orders on customer = customers.id group by name order by 2 desc limit 3;
update orders set note = replace(note, 'x', 'yz') where id % 3 = 0;
select count(distinct substr(note, -3) || price) from orders;
