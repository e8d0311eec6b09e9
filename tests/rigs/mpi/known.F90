! The same calls through mpif.h, `use mpi` (-DMODULE) or mpi_f08 (-DF08).
program known
#if defined F08
  use mpi_f08
  type(MPI_File) :: file
#elif defined MODULE
  use mpi
  integer :: file
#else
  include 'mpif.h'
  integer :: file
#endif
  integer :: rank, error, n
  double precision :: out(100) = 1, in(100)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do n = 1, 10
    call MPI_Sendrecv(out, 100, MPI_DOUBLE_PRECISION, 1 - rank, 0, in, 100, &
                      MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
  end do
#if defined F08
  call MPI_Allreduce(MPI_IN_PLACE, in, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
#else
  call MPI_Allreduce(MPI_IN_PLACE, in, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
#endif
  print '(a, i0)', 'sum ', int(in(1))
  call MPI_Allgatherv(out, 2 + rank, MPI_DOUBLE_PRECISION, in, [2, 3], [0, 2], &
                      MPI_DOUBLE_PRECISION, MPI_COMM_WORLD, error)
  call MPI_File_open(MPI_COMM_WORLD, 'named', MPI_MODE_CREATE + MPI_MODE_WRONLY, MPI_INFO_NULL, &
                     file, error)
  call MPI_File_close(file, error)
  call MPI_Finalize(error)
end program
